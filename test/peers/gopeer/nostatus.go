package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// withoutStatus runs a client whose scheme has only the watched type, as when its author forgets
// metav1.AddToGroupVersion. It cannot decode the Status in an ERROR event:
// https://github.com/cilium/cilium/issues/1771
func withoutStatus(run func(context.Context, *cache.ListWatch) error) client {
	return func(ctx context.Context, cfg *rest.Config, namespace string) error {
		scheme := runtime.NewScheme()
		scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ConfigMap{}, &corev1.ConfigMapList{})
		cfg.APIPath, cfg.GroupVersion = "/api", &corev1.SchemeGroupVersion
		cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		core, err := rest.RESTClientFor(cfg)
		if err != nil {
			return err
		}
		return run(ctx, cache.NewListWatchFromClient(core, "configmaps", namespace, fields.Everything()))
	}
}

func informWith(ctx context.Context, source *cache.ListWatch) error {
	return inform(ctx, cache.NewSharedInformer(source, &corev1.ConfigMap{}, 0))
}
