package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// runRetryWatcher lists once, and prints what a RetryWatcher brings from there.
// It has no retry of its own, so it ends when the RetryWatcher does.
func runRetryWatcher(ctx context.Context, cfg *rest.Config, namespace string) error {
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	return listAndRetry(ctx, cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "configmaps", namespace, fields.Everything()))
}

func listAndRetry(ctx context.Context, source *cache.ListWatch) error {
	first, err := source.ListWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	list := first.(*corev1.ConfigMapList)
	for i := range list.Items {
		report(watch.Added, &list.Items[i])
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, source)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		report(event.Type, event.Object.(*corev1.ConfigMap))
	}
	return errors.New("the RetryWatcher has stopped")
}
