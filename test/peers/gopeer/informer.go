package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// runInformer prints what a typed informer tells its handlers.
func runInformer(ctx context.Context, cfg *rest.Config, namespace string) error {
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	return inform(ctx, coreinformers.NewConfigMapInformer(client, namespace, 0, nil))
}

func inform(ctx context.Context, informer cache.SharedInformer) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { report(watch.Added, object.(*corev1.ConfigMap)) },
		UpdateFunc: func(_, object any) { report(watch.Modified, object.(*corev1.ConfigMap)) },
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			report(watch.Deleted, object.(*corev1.ConfigMap))
		},
	})
	if err != nil {
		return err
	}
	informer.RunWithContext(ctx)
	return nil
}
