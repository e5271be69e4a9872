package stream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Run follows the resource until ctx ends, the consumer fails, the stream is deselected, or the
// server refuses in a way that no retry can fix. It never returns nil.
func (s *Stream) Run(ctx context.Context) error {
	s.member = s.config.Monitor.Join(monitored{s}, s.selection(), !s.config.MaxSilenceSet)
	defer s.member.Leave()
	defer s.report.startSilenceTimer()()
	defer s.ahead.run(ctx, s.report)()
	s.audits.alarm = time.AfterFunc(never, s.watchdog.interruptWhenIdle)
	defer s.audits.alarm.Stop()
	s.deadlines.alarm = time.AfterFunc(never, s.watchdog.interruptWhenIdle)
	defer s.deadlines.alarm.Stop()
	defer s.leaveAudit()
	defer s.closeOpenedWatch()
	s.resolveDoubt(s.doubt)

	mayWatch := false
	for s.watchdog.clearInterrupt(); !s.deselect.due(); s.watchdog.clearInterrupt() {
		if s.client.timedOut() && !s.HasBacklog() {
			return context.DeadlineExceeded
		}
		o, st, err := s.attempt(ctx)
		if errors.Is(err, ErrGap) {
			l, _ := s.machine.state.(*listing)
			s.checkGap(ledger.Version{}, time.Now(), l != nil && l.resume != nil)
		}
		if err != nil {
			return err
		}
		s.queue = cmp.Or(st.queue, releaseQueue(s.config.Client, s.queue, o))
		if err := s.take(ctx, o, st); err != nil {
			return err
		}
		mayWatch = o.err == nil || o.err.RetryAfter == 0
	}
	return s.drain(ctx, mayWatch)
}

// attempt makes one try at what the machine's state requires, and has the machine take its
// outcome. Its error is one that ends the stream; failures of the server are in the outcome.
func (s *Stream) attempt(ctx context.Context) (outcome, step, error) {
	if err := s.prepareAttempt(ctx); err != nil {
		return outcome{}, step{}, err
	}
	began := outcome{state: s.machine.state.name(), began: time.Now()}
	s.report.enter(began.state)

	switch state := s.machine.state.(type) {
	case *resolving:
		o := began
		o.verb = "find"
		if err := o.end(ctx, s.relocate(ctx, state)); err != nil {
			return o, step{}, err
		}
		return o, s.machine.afterResolve(state, o), nil
	case *listing:
		o := listOutcome{outcome: began}
		o.verb = "list"
		if err := o.end(ctx, s.list(ctx, state, &o)); err != nil {
			return o.outcome, step{}, err
		}
		o.required = s.checkpoint.needsList()
		return o.outcome, s.machine.afterList(state, o), nil
	case *watching:
		o := watchOutcome{outcome: began}
		o.verb = "watch"
		if err := o.end(ctx, s.watch(ctx, state, &o)); err != nil {
			return o.outcome, step{}, err
		}
		if f, ok := s.findings(); ok {
			if s.auditor.watchEnded(o, f); o.err == nil && s.auditor.wantsOtherServer(f, &s.checkpoint) {
				s.config.Client.Redial(s.machine.timing.settle())
			}
		}
		return o.outcome, s.machine.afterWatch(state, o), nil
	}
	panic("stream: unknown state")
}

// end completes an outcome with the attempt's error. It returns one that is not the server's failure.
func (o *outcome) end(ctx context.Context, err error) error {
	o.ended = time.Now()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	o.err, _ = err.(*api.Error) //nolint:errorlint // A consumer's error may wrap one.
	if o.interrupted = errors.Is(err, errInterrupted); o.interrupted || o.err != nil {
		return nil //nolint:nilerr // The outcome has the failure.
	}
	return err
}

// prepareAttempt lets the monitor and the auditor change the state, and waits for the shared rate.
func (s *Stream) prepareAttempt(ctx context.Context) error {
	if w, ok := s.machine.state.(*watching); ok {
		if err := s.poll(ctx, time.Now(), w, !w.unproven); err != nil && !errors.Is(err, errInterrupted) {
			return err
		}
	}
	s.listBeforeWatch()
	paced := false
	switch state := s.machine.state.(type) {
	case *listing:
		if paced = true; s.listIsInVain() {
			return ErrGap
		}
	case *watching:
		paced = state.unproven
	}
	// Streams share one search for their resource, which paces itself.
	if paced && (!s.config.PaceRetriesOnly || s.machine.failures.count > 0) {
		return s.config.Client.Pace(ctx)
	}
	return nil
}

// poll is called before each watch and after each event, when the server is known not to be
// frozen. It returns errInterrupted if the stream must list.
func (s *Stream) poll(ctx context.Context, now time.Time, w *watching, proven bool) error {
	if s.deselect.due() {
		return nil
	}
	if s.ledgerAhead.AtMost(s.checkpoint.complete()) {
		s.ledgerAhead = ledger.Version{}
	}
	if _ = s.takeNews(); s.machine.state != state(w) {
		return errInterrupted
	}
	return s.pollAudit(ctx, now, w, proven)
}

func (s *Stream) relocate(ctx context.Context, r *resolving) error {
	if err := s.pace.waitRetryAfter(ctx, search); err != nil { // The search has a budget of its own.
		return err
	}
	resource, err := s.config.Relocate(ctx, s.resource)
	s.pace.answered(search, err)
	if api.CauseOf(err) == api.NotFound && s.checkpoint.PendingList == Initial && s.ledger.Len() == 0 {
		s.checkpoint.PendingList = Late
	}
	if err != nil {
		return err
	}
	if resource != s.resource {
		s.config.Logger.Info("resource is now served differently", "stream", s.report.name, "version", resource.Version)
		s.resource = resource
		s.report.resolved(resource)
		if l, ok := r.then.(*listing); ok {
			l.pager = pager{}
		}
	}
	return nil
}
