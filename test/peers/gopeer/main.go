// Gopeer is the Go clients of package peers.
//
//	gopeer CLIENT NAMESPACE [MAX_SILENCE]
//
// With MAX_SILENCE, the client's configuration comes from a Healer.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch"
)

type client func(ctx context.Context, cfg *rest.Config, namespace string) error

var clients = map[string]client{
	"informer":     runInformer,
	"controller":   runController,
	"retrywatcher": runRetryWatcher,

	"informer-without-status":     withoutStatus(informWith),
	"retrywatcher-without-status": withoutStatus(listAndRetry),
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) < 2 || len(args) > 3 || clients[args[0]] == nil {
		return errors.New("usage: gopeer CLIENT NAMESPACE [MAX_SILENCE]")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	if len(args) == 3 {
		maxSilence, err := time.ParseDuration(args[2])
		if err != nil {
			return err
		}
		healer, err := steadywatch.NewHealer(cfg, steadywatch.HealOptions{MaxSilence: maxSilence})
		if err != nil {
			return err
		}
		defer healer.Close()
		cfg = healer.Config()
	}
	fmt.Fprintln(os.Stdout, "STARTED")
	return clients[args[0]](ctx, cfg, args[1])
}

func report(change watch.EventType, object metav1.Object) {
	fmt.Fprintln(os.Stdout, change, object.GetName(), object.GetUID(), object.GetResourceVersion())
}
