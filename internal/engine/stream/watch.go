package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// watch runs one watch from the position. It returns nil only if the watch ended
// when it was asked to, which is a proof of life.
func (s *Stream) watch(ctx context.Context, w *watching, o *watchOutcome) error {
	// Without a ledger, no audit could make up for a replay.
	skippable := !s.checkpoint.Replay.IsZero() && !s.positionOnly
	if skippable && w.replaysFail {
		if err := s.skipReplay(ctx); err != nil {
			return err
		}
	}
	if !s.checkpoint.Replay.IsZero() {
		o.replay.of = s.checkpoint.ResourceVersion
	}

	err := s.readWatch(ctx, w, o)
	if skippable && !o.replay.of.IsZero() && o.lastEvent.IsZero() && refusesVersion(err) {
		return cmp.Or(s.skipReplay(ctx), errInterrupted)
	}
	if errors.Is(err, errInterrupted) {
		return cmp.Or(s.takeNews(), err)
	}
	if err != nil {
		return err
	}
	if !o.changes {
		s.checkReplay(w, o)
	}
	s.report.proved(true)
	if o.replayedAll() {
		return s.endReplay(ctx)
	}
	return nil
}

func (s *Stream) readWatch(ctx context.Context, w *watching, o *watchOutcome) error {
	var plan watchPlan
	var waited time.Duration // for the list
	opened := s.machine.history.opened
	if s.machine.history.opened = nil; opened != nil {
		plan, waited = opened.plan, time.Since(opened.began)
		defer s.machine.history.closeWatch()
	} else {
		plan = s.planWatch(w)
	}
	o.timeout = plan.timeout
	s.machine.history.firstChange = ledger.Version{}
	s.prover.bookmarked.Store(false)
	s.prover.outdated.Store(false)
	s.expectProof(plan)
	if plan.long {
		ctx, cancel := context.WithCancel(ctx)
		var silence sync.WaitGroup
		silence.Go(func() { s.renewIfSilent(ctx, plan) })
		defer silence.Wait()
		defer cancel()
	}
	if !w.unproven {
		s.setAuditAlarm()
	}
	defer s.audits.alarm.Stop()

	from := s.source(limits{o.timeout, s.machine.watchStallAfter()})
	from.answered = func(resp *api.Response) {
		s.answered(resp)
		if isRefusal(s.queue) {
			s.queue = releaseQueue(s.config.Client, s.queue, outcome{})
		}
		s.member.Watching(from.selection, resp.Connection())
	}
	from.next = opened
	ended := s.watchOverdue(ctx, o, max(o.timeout-waited, 0))
	err := from.events(ctx, from.selection.Watch(s.checkpoint.watchFrom(), o.timeout), func(e *wire.Event) error {
		changes := o.changes
		o.lateNews = o.lateNews || time.Since(from.began)-from.busy-waited > o.timeout+s.machine.timing.grace()/2
		if err := s.observe(ctx, e, o); err != nil {
			return err
		}
		if o.changes && !changes {
			s.checkReplay(w, o)
		}
		return s.poll(ctx, w, o.progress || !w.unproven)
	})
	o.began, o.opened, o.busy, o.lastEvent = from.began, from.opened, from.busy+waited, from.lastEvent
	if errors.Is(err, errInterrupted) && o.opened || err == nil && from.lastRead.Sub(o.began) >= o.timeout*9/10 {
		s.watchedUntil = from.lastRead
	}
	if lasted := time.Since(o.began); err == nil && !s.machine.path.endedOnTime(*o, lasted) {
		err = api.Errorf(api.Closed, "the watch was closed after %v, and not at its timeout of %v", lasted.Round(time.Millisecond), o.timeout)
	}
	return ended(err)
}
