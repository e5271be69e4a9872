package drill_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
)

func library[T any](resources ...string) program { return libraryIn[T](nil, resources...) }

func libraryIn[T any](namespaces []string, resources ...string) program {
	return func(ctx context.Context, cfg *rest.Config) error {
		w, err := steadywatch.New(cfg, steadywatch.Options[T]{Resources: resources, Namespaces: namespaces, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		return w.Run(ctx, func(context.Context, steadywatch.Event[T]) error { return nil })
	}
}

func TestTheLibraryPassesAllInUnderFiveMinutes(t *testing.T) {
	for name, test := range map[string]struct {
		cluster  cluster
		program  program
		notTried []string
	}{
		"a custom resource":   {quiet, library[json.RawMessage]("widgets"), nil},
		"an empty collection": {empty, library[json.RawMessage]("widgets"), []string{"wrong-type", "shared-version"}},
		"two busy watches":    {busy, library[json.RawMessage]("pods", "widgets"), nil},
		"two namespaces":      {quiet, libraryIn[json.RawMessage]([]string{"shop", "lab"}, "widgets"), nil},
		"protobuf":            {quiet, library[corev1.Pod]("pods"), []string{"late-crd", "failing-discovery", "empty-continue"}},
		"metadata":            {quiet, library[metav1.PartialObjectMetadata]("widgets"), []string{"empty-continue"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := run(t, test.cluster, test.program)
			passesAll(t, report, test.notTried...)
			if t.Logf("\n%s", report.Table()); report.Seconds >= 300 {
				t.Errorf("it took %.0fs", report.Seconds)
			}
		})
	}
}
