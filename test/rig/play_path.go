package rig

import (
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
)

// Repeats is more than one, so that recovery fails too.
const Repeats = 3

// A Play starts the client, and returns when the fault is over. The exported kinds
// are data, so that a suite for other clients can play them in its own way.
type Play interface{ play(*Scene) }

type script func(*Scene)

func (f script) play(s *Scene) { f(s) }

// An Injection is a fault of the path and its rules.
type Injection struct {
	Fault faults.Fault
	Rules []faults.Rule
}

func inject(fault faults.Fault, rules ...faults.Rule) Injection { return Injection{fault, rules} }

// Into injects it, with more rules.
func (i Injection) Into(p *Proxy, more ...faults.Rule) *faults.Injection {
	return p.Inject(i.Fault, slices.Concat(i.Rules, more)...)
}

// AtStart has the fault meet the client's first requests.
type AtStart struct{ Injection }

func (p AtStart) play(s *Scene) {
	in := p.Into(s.Proxy, faults.Times(Repeats))
	s.Churn()
	s.Launch()
	s.Synced()
	s.Proxy.AwaitFired(in, 1)
}

// Repeated has the fault hit an open watch, and those that replace it.
type Repeated struct{ Fault faults.Fault }

func (p Repeated) play(s *Scene) {
	s.Start()
	in := s.Proxy.Inject(p.Fault, faults.Watches(), faults.Times(Repeats))
	s.Churn()
	s.Proxy.AwaitFired(in, Repeats)
}

// Lasting has the fault meet every request for a time.
type Lasting struct {
	For time.Duration
	Injection
}

func (p Lasting) play(s *Scene) {
	s.Start()
	in := p.Into(s.Proxy)
	defer in.Lift()
	s.Churn()
	s.Proxy.AwaitFired(in, 1)
	s.Outage(p.For)
}

// Silent is for a fault that gives the client no sign. It hits a watch that has
// just begun, the worst moment, since its timeout is then furthest away.
type Silent struct {
	Limit time.Duration
	Injection
}

func (p Silent) play(s *Scene) {
	s.Start()
	in := p.Into(s.Proxy, faults.Once())
	s.Churn()
	s.RecoversWithin(p.Limit)
	s.Proxy.AwaitFired(in, 1)
}

// idle is the absence of any fault and any write.
func idle(period time.Duration) script {
	return func(s *Scene) {
		s.Start()
		from, events := time.Now(), len(s.Client.Delivered())
		Must(s.T, Sleep(s.T.Context(), period))

		cost := record.Requests(s.Proxy.Matching(from, func(faults.Request) bool { return true }))
		s.T.Logf("%d requests in %v", len(cost), period)
		Must(s.T, check.PoliteWhenIdle(cost, time.Since(from), s.maxSilence))
		if lists := s.Proxy.Matching(from, IsList); len(lists) > 0 {
			s.T.Errorf("%d lists, want none", len(lists))
		}
		if extra := s.Client.Delivered()[events:]; len(extra) > 0 {
			s.T.Errorf("events %v, want none", extra)
		}
		if warnings := s.Client.Warnings(); len(warnings) > 0 {
			s.T.Errorf("warnings %q, want none", warnings)
		}
		for _, sample := range s.Client.Timeline().Samples {
			if sample.At.After(from) && !sample.Live {
				s.T.Fatalf("not live after an idle %v: %s", sample.At.Sub(from), sample.Cause)
			}
		}
	}
}
