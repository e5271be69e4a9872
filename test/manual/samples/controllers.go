//nolint:forbidigo // The samples print, as a first program does.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/faults"
)

// widgetsInformer stands in for a user's own program. It says which server it was
// given, so that a test can tell a proxy from the cluster.
func widgetsInformer(ctx context.Context, cfg *rest.Config, namespace string) error {
	widgets := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(cfg), widgets, namespace, 0, nil, nil).Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		fmt.Println("widget", object.(*unstructured.Unstructured).GetName(), "from", cfg.Host)
	}})
	if err != nil {
		return err
	}
	informer.RunWithContext(ctx)
	return nil
}

func healManager(ctx context.Context, cfg *rest.Config, namespace string) error {
	ctrl.SetLogger(klog.Background())
	healer, err := steadywatch.NewHealer(cfg, steadywatch.HealOptions{Expect: []string{"pods"}})
	if err != nil {
		return err
	}
	defer healer.Close()
	mgr, err := ctrl.NewManager(healer.Config(), ctrl.Options{})
	if err != nil {
		return err
	}

	// The whole manager would serve its metrics on every interface.
	go func() { _ = mgr.GetCache().Start(ctx) }() // A failure shows in List.
	mgr.GetCache().WaitForCacheSync(ctx)
	var pods corev1.PodList
	if err := mgr.GetClient().List(ctx, &pods, client.InNamespace(namespace)); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		fmt.Println("cached", pod.Name)
	}
	for _, stats := range healer.Stats() {
		fmt.Println("healed", stats.Resource)
	}
	return nil
}

func newCache(ctx context.Context, cfg *rest.Config, namespace string) error {
	metricsserver.DefaultBindAddress = "0" // It would listen on every interface.
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{NewCache: ctrlcache.New})
	if err != nil {
		return err
	}
	return reconcileWithGadgets(ctx, mgr, namespace)
}

func checkCache(ctx context.Context, cfg *rest.Config, namespace string) error {
	options := ctrl.Options{HealthProbeBindAddress: os.Getenv("PROBES"), Metrics: metricsserver.Options{BindAddress: os.Getenv("METRICS")}}

	options.NewCache = ctrlcache.New
	mgr, err := ctrl.NewManager(cfg, options)
	if err != nil {
		return err
	}
	err = errors.Join(
		mgr.AddReadyzCheck("cache", ctrlcache.Ready(mgr.GetCache())),
		mgr.AddHealthzCheck("cache", ctrlcache.Live(mgr.GetCache())),
	)
	if err != nil {
		return err
	}
	return reconcileWithGadgets(ctx, mgr, namespace)
}

// reconcileWithGadgets prints the names of a namespace's Pods, and of the Gadgets in a group that has its name.
func reconcileWithGadgets(ctx context.Context, mgr ctrl.Manager, namespace string) error {
	ctrl.SetLogger(klog.Background())
	gadget := new(unstructured.Unstructured)
	gadget.SetGroupVersionKind(schema.GroupVersionKind{Group: namespace + ".example.com", Version: "v1", Kind: "Gadget"})
	err := ctrl.NewControllerManagedBy(mgr).For(new(corev1.Pod)).Watches(gadget, new(handler.EnqueueRequestForObject)).
		Complete(reconcile.Func(func(_ context.Context, r ctrl.Request) (ctrl.Result, error) {
			if r.Namespace == namespace {
				fmt.Println("reconciled", r.Name)
			}
			return ctrl.Result{}, nil
		}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func failWatches(ctx context.Context, cfg *rest.Config, namespace string) error {
	t := log.Default() // has the Fatal of a test
	runController := func(ctx context.Context, cfg *rest.Config) { _ = followPods(ctx, cfg, namespace) }

	proxy, err := faults.Start(cfg, faults.Options{}) // envtest's config, say
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	go runController(ctx, proxy.Config())

	failure := proxy.Inject(faults.Status(503), faults.Watches(), faults.Interrupt(), faults.Times(3))
	if err := failure.Wait(ctx); err != nil { // a test cannot pass by missing its fault
		t.Fatal(err)
	}
	fmt.Println("fired:", failure.Fired() > 0)
	return nil
}

//nolint:ineffassign,staticcheck // The sample leaves out the first check.
func stallWatch(ctx context.Context, cfg *rest.Config, namespace string) error {
	runController := func(cfg *rest.Config) { _ = followPods(ctx, cfg, namespace) }

	proxy, err := faults.Start(cfg, faults.Options{})
	defer proxy.Close()
	go runController(proxy.Config())

	stall := proxy.Inject(faults.Stall(), faults.Watches(), faults.Resource("pods"), faults.Once())
	err = stall.Wait(ctx) // a test cannot pass by missing its fault
	fmt.Println("fired:", stall.Fired() > 0)
	return err
}
