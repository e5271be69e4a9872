package rig

import (
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
)

// More than once, so that recovery fails too.
const repeats = 3

// atStart has the fault meet the client's first requests.
func atStart(fault faults.Fault, rules ...faults.Rule) func(*Scene) {
	return func(s *Scene) {
		in := s.Proxy.Inject(fault, slices.Concat(rules, []faults.Rule{faults.Times(repeats)})...)
		s.Churn()
		s.Launch()
		s.Synced()
		s.Proxy.AwaitFired(in, 1)
	}
}

// repeated has the fault hit an open watch, and those that replace it.
func repeated(fault faults.Fault) func(*Scene) {
	return func(s *Scene) {
		s.Start()
		in := s.Proxy.Inject(fault, faults.Watches(), faults.Times(repeats))
		s.Churn()
		s.Proxy.AwaitFired(in, repeats)
	}
}

// lasting has the fault meet every request for a time.
func lasting(d time.Duration, fault faults.Fault, rules ...faults.Rule) func(*Scene) {
	return func(s *Scene) {
		s.Start()
		in := s.Proxy.Inject(fault, rules...)
		defer in.Lift()
		s.Churn()
		s.Proxy.AwaitFired(in, 1)
		s.Outage(d)
	}
}

// silent is for a fault that gives the client no sign. It hits a watch that has
// just begun, the worst moment, since its timeout is then furthest away.
func silent(limit time.Duration, fault faults.Fault, rules ...faults.Rule) func(*Scene) {
	return func(s *Scene) {
		s.Start()
		in := s.Proxy.Inject(fault, slices.Concat(rules, []faults.Rule{faults.Once()})...)
		s.Churn()
		s.RecoversWithin(limit)
		s.Proxy.AwaitFired(in, 1)
	}
}

// idle is the absence of any fault and any write.
func idle(period time.Duration) func(*Scene) {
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
