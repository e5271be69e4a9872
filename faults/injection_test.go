package faults_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestRulesSelectRequests(t *testing.T) {
	requests := []struct{ name, path string }{
		{"list", configMaps},
		{"page", configMaps + "?continue=abc"},
		{"watch", configMaps + "?watch=True"},
		{"streaming", "/apis/apps/v1/deployments?watch=1&sendInitialEvents=true"},
		{"discovery", "/apis"},
		{"get", configMaps + "/c1"},
	}
	for want, rules := range map[string][]faults.Rule{
		"list page watch streaming discovery get": nil,
		"watch streaming":                         {faults.Watches()},
		"streaming":                               {faults.Resource("deployments.apps"), faults.Resource("deployments")},
		"list page":                               {faults.Lists()},
		"page streaming discovery":                {faults.ContinuePages(), faults.StreamingLists(), faults.Discovery()},
		"list page watch get":                     {faults.Namespace("shop")},
		"watch":                                   {faults.Watches(), faults.Resource("configmaps")},
		"get":                                     {faults.Matching(func(r faults.Request) bool { return r.Name == "c1" })},
		"list":                                    {faults.Once()},
		"list page watch":                         {faults.Times(3)},
		"list page watch streaming":               {faults.For(3500 * time.Millisecond)},
	} {
		t.Run(want, func(t *testing.T) {
			withDefaults(t, func(b *fixture) {
				in := b.Inject(faults.Status(500), rules...)
				var hit []string
				for _, r := range requests {
					if b.ask(r.path, func(io.Reader) string { return "" }) != "" {
						hit = append(hit, r.name)
					}
					time.Sleep(time.Second)
				}
				testkit.Equal(b.t, strings.Join(hit, " "), want)
				testkit.Equal(b.t, in.Fired(), len(hit))
			})
		})
	}
}

func TestInterruptMakesAWatchAskAgain(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		transcript, in := b.watchThrough(faults.Status(503), faults.Once(), faults.Interrupt())
		testkit.Equal(b.t, transcript, "end @1s")
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "503 ServiceUnavailable")
		<-in.Done()
	})
}

func TestFaultsCombine(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		b.Inject(faults.SplitChunks(3))
		b.Inject(faults.RepeatEvents())
		b.Inject(faults.Latency(time.Second), faults.Watches())
		transcript, _ := b.watchThrough(faults.DropEvents(), faults.Times(3))
		testkit.Equal(b.t, transcript, "ADDED 4 @4s, end @11s")
		testkit.Equal(b.t, b.last().Faults, []string{"latency", "repeat-events", "drop-events", "split-chunks"})
	})
}

func TestLiftingReleasesDelaysAndRepairsNothing(t *testing.T) {
	for _, c := range []struct {
		fault faults.Fault
		want  string
	}{
		{faults.Buffer(1 << 20), "ADDED 3 @2.5s, ADDED 4 @3s, end @10s"},
		{faults.Latency(time.Minute), "ADDED 3 @2.5s, ADDED 4 @3s, end @10s"},
		{faults.Stall(), "silence @20s"},
		{faults.Mute(), "end @10s"},
	} {
		t.Run(c.fault.String(), func(t *testing.T) {
			withDefaults(t, func(b *fixture) {
				transcript, _ := b.watchThrough(c.fault, faults.For(1500*time.Millisecond))
				testkit.Equal(b.t, transcript, c.want)
			})
		})
	}
}

func TestWaitFailsForAFaultThatNeverFired(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		in := b.Inject(faults.Cut(1 << 20))
		b.list("")
		ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
		defer cancel()
		testkit.Equal(b.t, errors.Is(in.Wait(ctx), context.DeadlineExceeded), true)
		in.Lift()
		testkit.Equal(b.t, in.Wait(b.t.Context()).Error(), "fault cut was lifted before it fired")

		in = b.Inject(faults.Stall())
		b.Close()
		testkit.Equal(b.t, errors.Is(in.Wait(b.t.Context()), faults.ErrClosed), true)
	})
}
