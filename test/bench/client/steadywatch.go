package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
	"github.com/steadywatch/steadywatch/test/bench/load"
)

func follow[T any](ctx context.Context, config *rest.Config, m *meter, opts steadywatch.Options[T], right func(steadywatch.Event[T]) bool) error {
	opts.SendSynced, opts.Logger = true, slog.New(slog.DiscardHandler)
	w, err := steadywatch.New(config, opts)
	if err != nil {
		return err
	}
	return w.Run(ctx, func(_ context.Context, e steadywatch.Event[T]) error {
		if e.Type == steadywatch.Synced {
			m.listed()
		} else {
			m.saw(e.Name, e.ResourceVersion, e.Err == nil && right(e))
		}
		return nil
	})
}

func followPods(keep bool) way {
	return func(ctx context.Context, config *rest.Config, m *meter) error {
		opts := steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}, KeepObjects: keep}
		return follow(ctx, config, m, opts, func(e steadywatch.Event[corev1.Pod]) bool {
			return e.Object.ResourceVersion == e.ResourceVersion && load.IsPodIP(e.Object.Status.PodIP) &&
				(e.Old != nil && load.IsPodIP(e.Old.Status.PodIP)) == (keep && e.Type == steadywatch.Modified)
		})
	}
}

func followRaw(ctx context.Context, config *rest.Config, m *meter) error {
	opts := steadywatch.Options[json.RawMessage]{Resources: []string{"pods"}}
	return follow(ctx, config, m, opts, func(e steadywatch.Event[json.RawMessage]) bool {
		body := *e.Object
		return len(body) > 3000 && bytes.HasPrefix(body, []byte(`{"kind":"Pod"`)) && bytes.HasSuffix(body, []byte("}}")) &&
			bytes.Contains(body[:120], []byte(e.Name))
	})
}

type widget struct {
	Metadata struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Status struct {
		Phase string `json:"phase"`
		PodIP string `json:"podIP"`
	} `json:"status"`
}

func followWidgets(ctx context.Context, config *rest.Config, m *meter) error {
	opts := steadywatch.Options[widget]{Resources: []string{"widgets.example.com"}}
	return follow(ctx, config, m, opts, func(e steadywatch.Event[widget]) bool {
		return e.Object.Metadata.Name == e.Name && load.IsPodIP(e.Object.Status.PodIP)
	})
}

func followMetadata(ctx context.Context, config *rest.Config, m *meter) error {
	opts := steadywatch.Options[metav1.PartialObjectMetadata]{Resources: []string{"pods"}}
	return follow(ctx, config, m, opts, func(e steadywatch.Event[metav1.PartialObjectMetadata]) bool {
		return e.Object.ResourceVersion == e.ResourceVersion && hasLabel(e.Object)
	})
}

func hasLabel(o metav1.Object) bool { return o.GetLabels()[sample.NameLabel] != "" }
