package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

type writerFunc func(p []byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// inBurst returns a sink that takes its first event for part of a burst.
func inBurst(t *testing.T, w io.Writer) *burstPrinting {
	t.Helper()
	out := bufio.NewWriterSize(w, burstBuffer)
	printer, err := output.New("json", lineWriter{out}, output.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return &burstPrinting{printing: printing{printer, out}, last: time.Now().Add(time.Hour)}
}

func printOnePod(ctx context.Context, to *burstPrinting, exit exitFlags) error {
	sim := simapi.New()
	sim.Put(simapi.Pods, "shop/a")
	server := httptest.NewServer(sim)
	defer server.Close()
	f := &follow{
		app:    &app{console: console.New(nil, nil), log: slog.New(slog.DiscardHandler)},
		config: &rest.Config{Host: server.URL}, selection: selection{resources: []string{"pods"}}, exit: exit, printing: to,
	}
	return f.run(ctx)
}

func TestAPipeThatClosesInABurstEndsTheRunAsAnyOtherDoes(t *testing.T) {
	interrupt := console.SignalError{Signal: syscall.SIGINT}
	for name, tc := range map[string]struct {
		exit        exitFlags
		first, want error // first stops the run while the write is under way
	}{
		"the write notices":          {},
		"the poll notices first":     {first: errClosedPipe},
		"Ctrl-C ends both":           {first: interrupt},
		"the event does not count":   {exit: exitFlags{after: 2}, first: errClosedPipe, want: errClosedPipe},
		"the signal keeps its place": {exit: exitFlags{after: 2}, first: interrupt, want: interrupt},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			burst := inBurst(t, writerFunc(func([]byte) (int, error) {
				if tc.first != nil {
					cancel(tc.first)
				}
				return 0, syscall.EPIPE
			}))
			if err := printOnePod(ctx, burst, tc.exit); !errors.Is(err, tc.want) {
				t.Errorf("ended with %v, want %v", err, tc.want)
			}
		})
	}
}

func TestAFailedWriteIsReportedOnce(t *testing.T) {
	burst := inBurst(t, writerFunc(func([]byte) (int, error) { return 0, syscall.ENOSPC }))
	burst.last = time.Time{}
	err := printOnePod(t.Context(), burst, exitFlags{})
	if !errors.Is(err, syscall.ENOSPC) || strings.Count(err.Error(), "cannot print") != 1 {
		t.Errorf("ended with %q, want the cause once", err)
	}
}

func TestASyncWithoutAnEventWaitsForTheBurstBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		end := newEnding(exitFlags{onSync: true}, false, cancel)
		end.status = func() []steadywatch.Status { return nil }
		var printed strings.Builder
		end.outbox.sink = inBurst(t, &printed)
		if err := end.deliver(ctx, &output.Event{Type: steadywatch.Added}); err != nil {
			t.Fatal(err)
		}
		end.pollSync(ctx)
		if !end.met.Load() || printed.Len() == 0 {
			t.Errorf("met is %v with %q printed, want it met after the event", end.met.Load(), &printed)
		}
	})
}
