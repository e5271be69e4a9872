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
		s.checkReplay(ctx, w, o)
	}
	if s.report.proved(true); !o.changes {
		s.drained()
	}
	s.endedOnTime(o)
	if o.replayedAll() {
		return s.endReplay(ctx)
	}
	return nil
}

// readWatch opens a watch, unless one was opened before a list, and acts on its events until it ends.
func (s *Stream) readWatch(ctx context.Context, w *watching, o *watchOutcome) error {
	defer s.closeOpenedWatch()
	plan, waited := s.nextWatch(w)
	o.timeout = plan.timeout
	s.machine.history.firstChange, s.machine.history.repeats = ledger.Version{}, false
	defer s.startProver(ctx, plan)()
	if !w.unproven {
		s.setAuditAlarm()
		s.setDeadlineAlarm(o.timeout)
	}
	defer s.audits.alarm.Stop()
	defer s.deadlines.endWatch()

	from := s.watchSource(plan)
	overdue := s.checkOverdue(ctx, max(o.timeout-waited, 0))
	late := o.timeout + waited + s.machine.timing.grace()/2
	var firstEvent time.Time
	err := from.events(ctx, from.selection.Watch(s.checkpoint.watchFrom(), o.timeout), func(e *wire.Event) error {
		firstEvent = cmp.Or(firstEvent, from.now)
		o.lateNews = o.lateNews || from.waited() > late
		if err := s.observe(ctx, e, from.now, w, o); err != nil {
			return err
		}
		proven := o.progress || !w.unproven
		if err := s.poll(ctx, from.now, w, proven); err != nil {
			return err
		}
		if !proven {
			return nil // No timer may end a watch that is to prove life.
		}
		return s.pollDeadline(ctx, o.timeout)
	})
	o.began, o.opened, o.busy = from.began, from.opened, from.busy+waited
	o.lastEvent, o.endedInEvent = from.lastEvent, from.endedInEvent
	o.spread, o.lastSilence = from.now.Sub(cmp.Or(firstEvent, from.now))-from.busy, from.lastRead.Sub(from.now)
	return s.endOverdueCheck(ctx, overdue, o, s.checkEnd(o, from.lastRead, err))
}

// nextWatch returns the plan of the next watch, and for how long that has been open already.
func (s *Stream) nextWatch(w *watching) (_ watchPlan, waited time.Duration) {
	if s.opened != nil {
		return s.opened.plan, time.Since(s.opened.began)
	}
	return s.planWatch(w), 0
}

// startProver sets the stream's bound for a watch, and has a long one renewed if it is silent.
func (s *Stream) startProver(ctx context.Context, plan watchPlan) (stop func()) {
	s.prover.bookmarked.Store(false)
	s.prover.outdated.Store(false)
	s.expectProof(plan)
	ctx, cancel := context.WithCancel(ctx)
	var renewal sync.WaitGroup
	if plan.long {
		renewal.Go(func() { s.renewIfSilent(ctx, plan) })
	}
	return func() {
		cancel()
		renewal.Wait()
	}
}

func (s *Stream) watchSource(plan watchPlan) *source {
	from := s.source(limits{plan.timeout, plan.stallAfter})
	from.next = s.opened
	from.answered = func(resp *api.Response) {
		s.answered(resp)
		if isRefusal(s.queue) {
			s.queue = releaseQueue(s.config.Client, s.queue, outcome{})
		}
		s.member.Watching(from.selection, resp.Connection())
	}
	return from
}

// checkEnd takes the error of a watch that was read until lastRead. A clean end at the wrong time is a failure.
func (s *Stream) checkEnd(o *watchOutcome, lastRead time.Time, err error) error {
	interrupted := errors.Is(err, errInterrupted) && o.opened
	if interrupted || err == nil && lastRead.Sub(o.began) >= o.timeout*9/10 {
		s.watchedUntil = lastRead
	}
	if lasted := time.Since(o.began); err == nil && !s.machine.path.endedOnTime(*o, lasted) {
		return api.Errorf(api.Closed, "the watch was closed after %v, and not at its timeout of %v", lasted.Round(time.Millisecond), o.timeout)
	}
	return err
}
