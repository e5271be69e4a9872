package rig

import (
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// Expires has the client miss a round, and then meet a 410.
type Expires struct{ Fault faults.Fault }

func (p Expires) play(s *Scene) {
	s.Start()
	s.Churn()
	s.Proxy.Gap(p.Fault, s.Round)
}

// continueTokenExpires breaks the list that was to heal a gap. The objects
// beyond its first page must not be taken for deleted.
func continueTokenExpires(s *Scene) {
	s.Proxy.Inject(faults.NoStreamingLists())
	s.Start()
	s.Churn()
	expired := s.Proxy.Inject(faults.ExpiredContinue(), faults.Once())
	s.Proxy.Gap(faults.ExpiredEvent(), s.Round)
	s.Proxy.AwaitFired(expired, 1)
}

// restart kills the server with changes undelivered, which its new cache lacks.
func restart(s *Scene) {
	s.Start()
	s.Proxy.Away(func() {
		s.Round()
		s.Plane.StopAPIServer()
	})
	Must(s.T, s.Plane.StartAPIServer(s.T.Context()))
	s.Churn()
	if !s.Target.Kind.Uncached {
		s.Proxy.AwaitRequests(1, time.Time{}, IsExpired)
	}
}

func compaction(s *Scene) {
	s.Start()
	s.Churn()
	s.Proxy.Away(func() {
		s.Round()
		Must(s.T, s.Plane.Compact(s.T.Context()))
	})
	s.Proxy.AwaitRequests(1, time.Time{}, IsExpired)
}
