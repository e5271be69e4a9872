package main

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// runController prints what a metadata-only controller finds as it reconciles.
// It cannot tell a new object from a changed one.
func runController(ctx context.Context, cfg *rest.Config, namespace string) error {
	log.SetLogger(klog.Background())
	mgr, err := manager.New(cfg, manager.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Metrics: metricsserver.Options{BindAddress: "0"},

		HealthProbeBindAddress: os.Getenv("PROBE_ADDRESS"),
	})
	if err == nil {
		err = mgr.AddReadyzCheck("readyz", healthz.Ping) // as Kubebuilder writes it
	}
	if err != nil {
		return err
	}
	reconciler := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		object := &metav1.PartialObjectMetadata{}
		object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		switch err := mgr.GetClient().Get(ctx, request.NamespacedName, object); {
		case apierrors.IsNotFound(err):
			report(watch.Deleted, &metav1.ObjectMeta{Name: request.Name})
		case err != nil:
			return reconcile.Result{}, err
		default:
			report(watch.Modified, object)
		}
		return reconcile.Result{}, nil
	}
	err = builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}, builder.OnlyMetadata).Complete(reconcile.Func(reconciler))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
