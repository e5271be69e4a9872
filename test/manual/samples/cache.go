//nolint:forbidigo // The samples print, as a first program does.
package main

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
)

func cachePods(ctx context.Context, cfg *rest.Config, namespace string) error {
	type Pod struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Status struct {
			Phase string `json:"phase"`
		} `json:"status"`
	}
	store, err := filestore.Open("./state")
	if err != nil {
		return err
	}
	defer store.Close()
	w, err := steadywatch.New(cfg, steadywatch.Options[Pod]{
		Resources: []string{"pods"}, Namespaces: []string{namespace}, Store: store, KeepObjects: true,
		Indexes: map[string]func(*Pod) []string{
			"phase": func(pod *Pod) []string { return []string{pod.Status.Phase} },
		},
	})
	if err != nil {
		return err
	}
	go func() {
		if w.Lister().Wait(ctx) {
			pending, err := w.Lister().ByIndex("phase", "Pending")
			fmt.Println(len(pending), "pending", err)
		}
	}()
	return w.Run(ctx, func(context.Context, steadywatch.Event[Pod]) error { return nil })
}
