package faults_test

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
)

// Does the client wait as long as a 429 tells it to?
func Example() {
	ctx := context.Background()
	upstream := newServer().config() // any *rest.Config: envtest's, say

	proxy, err := faults.Start(upstream, faults.Options{})
	if err != nil {
		panic(err)
	}
	defer proxy.Close()
	throttle := proxy.Inject(faults.Throttle(time.Second), faults.Lists(), faults.Once())

	// The code under test gets the proxy's config in place of the server's.
	cfg := proxy.Config()
	cfg.APIPath, cfg.GroupVersion, cfg.NegotiatedSerializer = "/api", &corev1.SchemeGroupVersion, codecs
	client, err := rest.RESTClientFor(cfg)
	if err != nil {
		panic(err)
	}
	if err := client.Get().Resource("configmaps").Do(ctx).Error(); err != nil {
		panic(err)
	}

	if err := throttle.Wait(ctx); err != nil {
		panic(err)
	}
	requests := proxy.Requests()
	for _, r := range requests {
		fmt.Println(r.Verb, r.Resource.Resource, r.Status, r.Faults)
	}
	fmt.Println("obeyed:", requests[1].Start.Sub(requests[0].FaultAt) >= requests[0].RetryAfter)
	// Output:
	// list configmaps 429 [throttle]
	// list configmaps 200 []
	// obeyed: true
}
