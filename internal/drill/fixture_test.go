package drill_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A program replaces the command. An error is exit status 1.
type program func(context.Context, *rest.Config) error

type process struct {
	cancel func()
	done   chan struct{}
	status int
}

func (p program) start(ctx context.Context, cfg *rest.Config) *process {
	ctx, cancel := context.WithCancel(ctx)
	run := &process{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(run.done)
		if p(ctx, cfg) != nil {
			run.status = 1
		}
	}()
	return run
}

// after returns a program that takes that long to start.
func (p program) after(startup time.Duration) program {
	return func(ctx context.Context, cfg *rest.Config) error {
		sleep(ctx, startup)
		return p(ctx, cfg)
	}
}

func (p *process) Done() <-chan struct{} { return p.done }
func (p *process) Wait() int             { <-p.done; return p.status }
func (p *process) Stop()                 { p.cancel(); <-p.done }

// A cluster is what the simulated server holds, and what happens to it.
type cluster int

const (
	quiet cluster = iota // three Pods and Widgets, and later writes to something else
	empty
	busy // and a Pod changes four times a second
)

func (c cluster) String() string { return [...]string{"quiet", "empty", "busy"}[c] }

func (c cluster) serve(ctx context.Context) *simapi.Server {
	sim := simapi.New()
	sim.Install(simapi.Widgets)
	if c != empty {
		for _, key := range []string{"shop/c", "shop/a", "shop/b"} {
			sim.Put(simapi.Pods, key)
			sim.Put(simapi.Widgets, key)
		}
	}
	sim.Put(simapi.ConfigMaps, "shop/other")
	if c == busy {
		go func() {
			for sleep(ctx, 250*time.Millisecond) {
				sim.Delete(simapi.Pods, "shop/d")
				sim.Put(simapi.Pods, "shop/d")
			}
		}()
	}
	return sim
}

func sleep(ctx context.Context, d time.Duration) bool { return backoff.Sleep(ctx, d) == nil }

// runWithError drills a program in simulated time.
func runWithError(t *testing.T, c cluster, p program, edits ...func(*drill.Options)) (report drill.Report, err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		o := drill.Options{
			Upstream: c.serve(t.Context()).Config(), Proxy: faults.Options{InMemory: true},
			Drills: slices.DeleteFunc(drill.All(), drill.Drill.NeedsProbe), Log: slog.New(slog.DiscardHandler),
			Start: func(_ string, proxy *faults.Proxy) (drill.Client, error) {
				return p.start(t.Context(), proxy.Config()), nil
			},
		}
		for _, edit := range edits {
			edit(&o)
		}
		report, err = drill.Run(t.Context(), o)
	})
	return report, err
}

func run(t *testing.T, c cluster, p program, edits ...func(*drill.Options)) drill.Report {
	t.Helper()
	report, err := runWithError(t, c, p, edits...)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func only(names ...string) func(*drill.Options) {
	return func(o *drill.Options) {
		o.Drills = slices.DeleteFunc(drill.All(), func(d drill.Drill) bool { return !slices.Contains(names, d.Name) })
	}
}

// passesAll checks that every drill is passed, except those that cannot reach the client.
func passesAll(t *testing.T, report drill.Report, notTried ...string) {
	t.Helper()
	if len(report.Untested) > 0 {
		t.Errorf("untested: %+v", report.Untested)
	}
	for _, r := range report.Results {
		want := drill.Passed
		if slices.Contains(notTried, r.Fault) {
			want = drill.NotTried
		}
		if r.Verdict != want {
			t.Errorf("%s: %s, want %s. %s", r.Fault, r.Verdict, want, r.Message)
		}
	}
}
