// Oldcache is a metadata-only informer of controller-runtime 0.11.0, which does not open its watch again:
// https://github.com/kubernetes-sigs/controller-runtime/issues/1789
//
//	oldcache NAMESPACE [TIMEOUT_SECONDS]
//
// TIMEOUT_SECONDS replaces the 5 to 10 minutes that the informer asks for.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

func main() {
	fmt.Println("STARTED")
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	must(err)
	if len(os.Args) == 3 {
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return withTimeout{next, os.Args[2]} })
	}
	informers, err := cache.New(cfg, cache.Options{Namespace: os.Args[1]})
	must(err)
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	informer, err := informers.GetInformer(context.Background(), object)
	must(err)
	informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { report("ADDED", object) },
		UpdateFunc: func(_, object any) { report("MODIFIED", object) },
		DeleteFunc: func(object any) { report("DELETED", object) },
	})
	must(informers.Start(context.Background()))
}

func report(change string, object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	meta := object.(metav1.Object)
	fmt.Println(change, meta.GetName(), meta.GetUID(), meta.GetResourceVersion())
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type withTimeout struct {
	next    http.RoundTripper
	seconds string
}

func (t withTimeout) RoundTrip(r *http.Request) (*http.Response, error) {
	if query := r.URL.Query(); query.Has("timeoutSeconds") {
		query.Set("timeoutSeconds", t.seconds)
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(r)
}
