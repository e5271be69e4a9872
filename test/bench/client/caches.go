package main

import (
	"context"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

var (
	podKind    = pods.GroupVersion().WithKind("Pod")
	widgetKind = widgets.GroupVersion().WithKind("Widget")
)

func cachePods(newCache cache.NewCacheFunc) way {
	return inCache(newCache, new(corev1.Pod), podKind, podIsRight)
}

func cacheWidgets(newCache cache.NewCacheFunc) way {
	return inCache(newCache, new(unstructured.Unstructured), widgetKind, unstructuredIsRight)
}

func cacheMetadata(newCache cache.NewCacheFunc) way {
	return inCache(newCache, new(metav1.PartialObjectMetadata), podKind, metadataIsRight)
}

// inCache runs a cache of controller-runtime with one informer and one handler.
func inCache[T client.Object](newCache cache.NewCacheFunc, obj T, kind schema.GroupVersionKind, right func(T) bool) way {
	return func(ctx context.Context, config *rest.Config, m *meter) error {
		log.SetLogger(logr.Discard())
		obj.GetObjectKind().SetGroupVersionKind(kind)
		mapper := meta.NewDefaultRESTMapper(nil)
		mapper.Add(kind, meta.RESTScopeNamespace)
		c, err := newCache(config, cache.Options{Mapper: mapper})
		if err != nil {
			return err
		}
		informer, err := c.GetInformer(ctx, obj)
		if err != nil {
			return err
		}
		if err := handle(ctx, informer, m, right); err != nil {
			return err
		}
		return c.Start(ctx)
	}
}
