package rule

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/health"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// failuresToWarn is how many failures of a check in a row are worth a warning.
// Fewer are usual while a leader is starting.
const failuresToWarn = 4

// A check tells whether one thing that a leader needs can be used, and changes nothing.
type check struct {
	name string
	run  func(context.Context) error
}

// A standby repeats its checks while another replica leads. A Deployment ends its
// old Pods as the new ones become ready, so one that could not work must not be.
type standby struct {
	checks   []check
	every    time.Duration // while a check passes
	election func() leader.Status
	log      *slog.Logger

	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	results map[string]error // by name, once known
}

func (s *standby) start(ctx context.Context) {
	ctx, s.cancel = context.WithCancel(ctx)
	for _, c := range s.checks {
		s.running.Go(func() { s.repeat(ctx, c) })
	}
}

// stop also forgets the results, which would be out of date after a term.
func (s *standby) stop() {
	s.cancel()
	s.running.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results = nil
}

func (s *standby) repeat(ctx context.Context, c check) {
	var wait time.Duration
	var failing outage.Tracker
	for failures := 0; backoff.Sleep(ctx, wait) == nil; {
		if e := s.election(); e.Holder == "" || e.Holder == e.Identity {
			wait = 100 * time.Millisecond // This replica may be about to lead.
			continue
		}
		err := c.run(ctx)
		if ctx.Err() != nil {
			return
		}
		s.record(c.name, err)
		if err == nil {
			if _, log := failing.End(); log {
				s.log.Info("standby check passes again", "check", c.name)
			}
			failures, wait = 0, backoff.Jitter(s.every)
			continue
		}
		if failures++; failures >= failuresToWarn && failing.Fail("", err) {
			s.log.Warn("standby could not take over", "check", c.name, "error", err)
		}
		wait = max(backoff.Delay(failures, s.every/6), api.RetryAfter(err))
	}
}

func (s *standby) record(name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.results == nil {
		s.results = map[string]error{}
	}
	s.results[name] = err
}

// failing reports whether a check is known to fail.
func (s *standby) failing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(slices.Collect(maps.Values(s.results))...) != nil
}

// problems returns the reasons why this replica could not work, or might not.
func (s *standby) problems() (all []health.Stream) {
	if e := s.election(); e.Error != "" {
		return []health.Stream{{Name: "Lease " + e.Lease, State: string(steadywatch.BackingOff), Error: e.Error}}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.checks {
		switch err, known := s.results[c.name]; {
		case !known:
			all = append(all, health.Stream{Name: c.name, State: string(steadywatch.Resolving), Error: "not checked yet"})
		case err != nil:
			all = append(all, health.Stream{Name: c.name, State: string(steadywatch.BackingOff), Error: err.Error()})
		}
	}
	return all
}
