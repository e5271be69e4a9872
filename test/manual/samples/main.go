// Samples runs one of the manual's Go samples against the cluster of KUBECONFIG,
// until it is interrupted. Each sample stands word for word in a function here,
// which package manual's tests check.
//
// Usage:
//
//	samples FUNCTION
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

var samples = map[string]func(ctx context.Context, cfg *rest.Config, namespace string) error{
	"printPods":       printPods,
	"recordPods":      recordPods,
	"cachePods":       cachePods,
	"resume":          resume,
	"healManager":     healManager,
	"newCache":        newCache,
	"checkCache":      checkCache,
	"failWatches":     failWatches,
	"stallWatch":      stallWatch,
	"shareCluster":    shareCluster,
	"followPods":      followPods,
	"plainInformer":   plainInformer,
	"likeAnInformer":  likeAnInformer,
	"healedInformer":  healedInformer,
	"widgetsInformer": widgetsInformer,
}

func main() {
	if len(os.Args) != 2 || samples[os.Args[1]] == nil {
		log.Fatal("usage: samples FUNCTION")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(name string) error {
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: os.Getenv("KUBECONFIG")}, nil)
	cfg, err := kubeconfig.ClientConfig()
	if err != nil {
		return err
	}
	namespace, _, err := kubeconfig.Namespace()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := samples[name](ctx, cfg, namespace); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
