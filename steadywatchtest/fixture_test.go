package steadywatchtest_test

import (
	"context"
	"log/slog"
	"path"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/steadywatchtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type podOptions = steadywatch.Options[corev1.Pod]

var quiet = slog.New(slog.DiscardHandler)

func bothClocks(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	t.Run("real", test)
	t.Run("simulated", func(t *testing.T) { synctest.Test(t, test) })
}

func pod(namespace, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func labelled[O metav1.Object](o O, app string) O {
	o.SetLabels(map[string]string{"app": app})
	return o
}

// A follower has no lock, so the race detector checks that Wait comes after the handler.
type follower[T any] struct {
	t      *testing.T
	server *steadywatchtest.Server
	w      *steadywatch.Watcher[T]
	stop   func()
	events []steadywatch.Event[T]
}

func follow[T any](t *testing.T, server *steadywatchtest.Server, opts steadywatch.Options[T]) *follower[T] {
	t.Helper()
	return followAt(t, server, server.Config(), opts)
}

func followAt[T any](t *testing.T, server *steadywatchtest.Server, cfg *rest.Config, opts steadywatch.Options[T]) *follower[T] {
	t.Helper()
	f := &follower[T]{t: t, server: server}
	opts.Logger = quiet
	f.w = testkit.Value(steadywatch.New(cfg, opts))
	f.stop = steadywatchtest.Start(t, f.w, func(_ context.Context, e steadywatch.Event[T]) error {
		f.events = append(f.events, e)
		return e.Err
	})
	return f
}

// expect waits, and checks and returns the events since the last call.
func (f *follower[T]) expect(want ...string) (events []steadywatch.Event[T]) {
	f.t.Helper()
	f.server.Wait(f.w)
	events, f.events = f.events, nil
	var got []string
	for _, e := range events {
		line := string(e.Type) + " " + path.Join(e.Namespace, e.Name)
		if e.Initial {
			line += " initial"
		}
		if e.Inferred {
			line += " inferred"
		}
		got = append(got, strings.TrimSpace(line))
	}
	if testkit.Equal(f.t, got, want, "events"); len(got) != len(want) {
		f.t.FailNow()
	}
	return events
}
