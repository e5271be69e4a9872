package stream

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// openedWatch is a watch that is opened before a list and read after it, on a server with no history.
type openedWatch struct {
	plan     watchPlan
	began    time.Time
	position ledger.Version      // when it was opened
	unlisted map[ledger.UID]bool // objects that the list has deleted, whose events it may still bring

	ctx      context.Context //nolint:containedctx // It is that of the request.
	cancel   context.CancelCauseFunc
	answered chan struct{} // closed once response or err is set
	response *api.Response // nil again once it is taken
	err      error
}

// listBeforeWatch changes to a list if the next watch needs one.
func (s *Stream) listBeforeWatch() {
	if s.machine.state.name() == Watching && s.machine.history.absent && s.opened == nil && !s.deselect.due() {
		s.machine.state = new(listing)
	}
}

// openWatch opens the watch that is to follow a list.
func (s *Stream) openWatch(ctx context.Context) error {
	s.closeOpenedWatch()
	s.readsByWatch.Store(false)
	w := &openedWatch{
		plan:     s.planWatch(&watching{unproven: s.machine.failures.degraded}),
		position: s.checkpoint.ResourceVersion, unlisted: map[ledger.UID]bool{}, answered: make(chan struct{}),
	}
	r := s.selection().Watch(s.checkpoint.watchFrom(), w.plan.timeout)
	if err := s.pace.wait(ctx, r); err != nil {
		return err
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.began, s.opened = time.Now(), w
	go func() {
		defer close(w.answered)
		w.response, w.err = s.config.Client.Do(w.ctx, r)
	}()
	select {
	case <-w.answered:
		s.pace.answered(r, w.err)
		s.machine.history.absent = api.CauseOf(w.err) != api.Expired
		s.readsByWatch.Store(w.plan.timeout > briefWatch && s.checkpoint.watchFrom() == "")
		return w.err
	case <-time.After(s.machine.timing.grace() / 2):
		return nil // A gateway may hold the headers back until the first event.
	}
}

// take waits for the answer, under the source's watchdog.
func (w *openedWatch) take(from *source) (*body, error) {
	from.began = w.began
	from.watchdog.arm(w.cancel, limits{max(from.limits.timeout-time.Since(w.began), 0), from.limits.stallAfter})
	if <-w.answered; w.err != nil {
		from.watchdog.disarm()
		return nil, w.err
	}
	from.watchdog.pause()
	b := &body{ctx: w.ctx, cancel: w.cancel, response: w.response, watchdog: from.watchdog}
	w.response = nil
	return b, nil
}

func (s *Stream) closeOpenedWatch() {
	if w := s.opened; w != nil {
		w.cancel(errInterrupted)
		if <-w.answered; w.response != nil {
			w.response.Close()
		}
		s.opened = nil
	}
}
