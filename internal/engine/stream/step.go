package stream

import (
	"context"
	"fmt"
	"log/slog"
	"time"
)

// take carries out a step.
func (s *Stream) take(ctx context.Context, o outcome, st step) error {
	if s.report.consumerWasSlow() {
		st.doubt = doubtAll // What it read was buffered, and a whole restore may have passed unseen.
	}
	if o.err == nil {
		s.resolveDoubt(st.doubt)
		return nil
	}
	s.member.Failed(isRefusal(queueOf(o.err.Cause)))
	if o.state == Watching && st.doubt != noDoubt && !s.checkpoint.ResourceVersion.Ordered() {
		st.doubt = doubtAll // Such a server may keep no history at all.
	}
	s.resolveDoubt(st.doubt)

	err := fmt.Errorf("%s %s: %w", o.verb, s.report.name, o.err)
	failure := Failure{State: o.state, Verb: o.verb, Err: o.err}
	if st.fatal != "" {
		failure.fatal = fmt.Errorf("%s: %w", st.fatal, err)
	}
	if err := s.client.Hooks.Failed(failure); err != nil {
		return err
	}
	s.counters.Failed(o.err.Cause)
	if st.redial {
		s.config.Client.Redial(s.machine.failures.redialAge(o, s.machine.timing))
	}
	s.report.failed(o, err, st)

	if l, ok := s.machine.state.(*listing); ok && st.trustList {
		s.trustList(l, o.err)
	} else if ok && o.state == Watching && l.resume != nil {
		s.report.logLimited(slog.LevelWarn, "watch makes no progress; listing instead")
	}
	if w, ok := s.machine.state.(*watching); ok && st.tryList {
		// After the pause the failure may be over, and all streams would ask at once.
		if st.queue != "" {
			s.config.Client.Budget().Spend()
		}
		s.tryList(ctx, w)
		st.delay -= time.Since(o.ended)
	}
	return pause(ctx, s.config.Client, o.err, st, s.deselect.asked)
}

// tryList finds out whether the server answers a list, while it fails watches.
func (s *Stream) tryList(ctx context.Context, w *watching) {
	ctx, cancel := context.WithTimeout(ctx, s.machine.timing.stuck()) // A Retry-After may hold it back.
	defer cancel()
	from := s.sideSource(s.machine.timing.progress())
	if _, err := from.serverVersion(ctx); err == nil {
		w.stuck.listWorked, w.stuck.failures = time.Now(), 0
	}
}
