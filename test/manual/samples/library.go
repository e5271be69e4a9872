//nolint:forbidigo // The samples print, as a first program does.
package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
)

func printPods(ctx context.Context, cfg *rest.Config, _ string) error {
	w, err := steadywatch.New(cfg, steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}})
	if err != nil {
		return err
	}
	return w.Run(ctx, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
		fmt.Println(e.Type, e.Namespace, e.Name, e.Object.Status.Phase)
		return nil // An error would bring the event again.
	})
}

func recordPods(ctx context.Context, cfg *rest.Config, _ string) error {
	w, err := steadywatch.New(cfg, steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}})
	if err != nil {
		return err
	}
	return w.Run(ctx, func(ctx context.Context, e steadywatch.Event[corev1.Pod]) error {
		if e.Err != nil {
			return steadywatch.Abort(e.Err)
		}
		return record(ctx, e.Type, e.Object)
	})
}

func resume(ctx context.Context, cfg *rest.Config, _ string) error {
	store, err := filestore.Open("./state")
	if err != nil {
		return err
	}
	defer store.Close()
	w, err := steadywatch.New(cfg, steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}, Store: store})
	if err != nil {
		return err
	}
	return w.Run(ctx, func(ctx context.Context, e steadywatch.Event[corev1.Pod]) error {
		return record(ctx, e.Type, e.Object)
	})
}

func shareCluster(ctx context.Context, cfg *rest.Config, _ string) error {
	onPod := func(ctx context.Context, e steadywatch.Event[corev1.Pod]) error { return record(ctx, e.Type, e.Object) }
	onNode := func(context.Context, steadywatch.Event[corev1.Node]) error { return nil }
	cluster, err := steadywatch.NewCluster(cfg, steadywatch.ClusterOptions{})
	if err != nil {
		return err
	}
	pods, err := steadywatch.NewWatcher(cluster, steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}})
	if err != nil {
		return err
	}
	nodes, err := steadywatch.NewWatcher(cluster, steadywatch.Options[corev1.Node]{Resources: []string{"nodes"}})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return pods.Run(ctx, onPod) })
	group.Go(func() error { return nodes.Run(ctx, onNode) })
	if pods.WaitForSync(ctx) && nodes.WaitForSync(ctx) {
		fmt.Println("synced")
	}
	return group.Wait()
}

func record(_ context.Context, change steadywatch.EventType, pod *corev1.Pod) error {
	_, err := fmt.Println(change, pod.Namespace, pod.Name, pod.Status.Phase)
	return err
}
