package stream

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Some servers start each watch at the present, whatever version it asks for. What changes
// between a list and a watch, or between two watches, would be lost. So on such a server the stream
// opens each watch first, then lists, and then reads the watch.
//
// The list of OpenShift's projects has no version, and their deletions have only a name:
// https://github.com/openshift/openshift-apiserver/blob/2845ba549daeb9deee74d6e503bb478b7ddbd18e/pkg/project/auth/watch.go

// noVersion is the position after a list that has none. Events do not move it, since they
// need not come in the order of their versions.
var noVersion = ledger.ParseVersion("0")

// history is what a stream knows of the server's history.
type history struct {
	absent  bool
	suspect bool // it took a streaming list for a plain watch, which kube-apiserver never does

	// If lists have a version, the signs are a replay that does not come, and audits that
	// find only what happened before the watch's first change.
	firstChange   ledger.Version
	missedReplays int            // in a row
	audited       ledger.Version // the last replay whose absence has caused an audit

	opened   *openedWatch        // before the list, and not yet read
	unlisted map[ledger.UID]bool // objects that this list has deleted, whose events the watch may still bring
	before   ledger.Version      // the position when it was opened
}

// openedWatch is a watch whose answer waits to be read.
type openedWatch struct {
	plan  watchPlan
	began time.Time

	ctx      context.Context //nolint:containedctx // It is that of the request.
	cancel   context.CancelCauseFunc
	answered chan struct{} // closed once response or err is set
	response *api.Response
	err      error
}

// listBeforeWatch changes to a list if the next watch needs one.
func (s *Stream) listBeforeWatch() {
	h := &s.machine.history
	if s.machine.state.name() == Watching && h.absent && h.opened == nil && !s.deselect.due() {
		s.machine.state = &listing{paged: true}
	}
}

// openWatch opens the watch that is to follow a list.
func (s *Stream) openWatch(ctx context.Context) error {
	h := &s.machine.history
	h.closeWatch()
	s.readsByWatch.Store(false)
	w := &openedWatch{plan: s.planWatch(&watching{unproven: s.machine.failures.degraded}), answered: make(chan struct{})}
	r := s.selection().Watch(s.checkpoint.watchFrom(), w.plan.timeout)
	if err := s.pace.wait(ctx, r); err != nil {
		return err
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.began, h.opened, h.unlisted, h.before = time.Now(), w, map[ledger.UID]bool{}, s.checkpoint.ResourceVersion
	go func() {
		defer close(w.answered)
		w.response, w.err = s.config.Client.Do(w.ctx, r)
	}()
	select {
	case <-w.answered:
		s.pace.answered(r, w.err)
		h.absent = api.CauseOf(w.err) != api.Expired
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
		w.cancel(nil)
		return nil, w.err
	}
	from.watchdog.pause()
	return &body{ctx: w.ctx, cancel: w.cancel, response: w.response, watchdog: from.watchdog}, nil
}

// closeWatch closes a watch that will not be read.
func (h *history) closeWatch() {
	if w := h.opened; w != nil {
		w.cancel(errInterrupted)
		if <-w.answered; w.response != nil {
			w.response.Close()
		}
	}
	h.opened, h.unlisted = nil, nil
}

// positionAfter returns the position after a list with the given version, which may be none.
func (s *Stream) positionAfter(version ledger.Version) (ledger.Version, error) {
	h, position := &s.machine.history, s.checkpoint.ResourceVersion
	switch {
	case !version.IsZero() && version != noVersion:
		if position.IsZero() || position == noVersion {
			h.absent = false // The path had damaged the last list.
			h.closeWatch()
			s.readsByWatch.Store(false)
		}
		return version, nil
	case !position.IsZero() && position != noVersion:
		return version, api.Errorf(api.Malformed, "the list has no resourceVersion to watch from")
	case h.opened == nil:
		// The next attempt shows whether the resource can be watched, and whether this happens again.
		h.absent = true
		return version, errInterrupted
	}
	return noVersion, nil
}

// checkReplay notes whether a watch has begun where it was asked to. It is called at the first
// change, or else at the end. After a failure, a rollback may explain a missing replay.
func (s *Stream) checkReplay(w *watching, o *watchOutcome) {
	h := &s.machine.history
	if o.changes {
		h.firstChange = s.checkpoint.ResourceVersion
	}
	switch {
	case o.replay.came:
		h.missedReplays = 0
	case o.replay.of.Ordered() && !w.unproven && !s.positionOnly:
		// Only a change shows that the watch is not just silent.
		if h.missedReplays++; o.changes && h.missedReplays > 1 {
			h.absent = true
			s.watchdog.interruptWhenIdle()
		}
		if h.audited != o.replay.of {
			h.audited = o.replay.of
			s.outOfOrder()
		}
	}
}

// onlyBefore reports whether all that the audit has found may have happened before a version.
func (a *audit) onlyBefore(version ledger.Version) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.mismatches {
		if !m.gone && !m.version.Before(version) {
			return false
		}
	}
	return version.Ordered()
}

// sawEvent reports whether an event is about an object that the last list has deleted.
func (h *history) sawEvent(typ watch.EventType, entry ledger.Entry) (unlisted bool) {
	if h.unlisted == nil {
		return false
	}
	if typ != watch.Added && entry.Version.Ordered() && entry.Version.AtMost(h.before) {
		h.absent, h.missedReplays = false, 0 // It happened before the watch was opened.
	}
	return h.unlisted[entry.UID]
}

// identifyDeleted gives a deletion that has only a name the identity of the known object.
func identifyDeleted(o *wire.Object, known ledger.Entry) ledger.Entry {
	o.UID, o.ResourceVersion = known.UID.Append(nil), []byte(known.Version.String())
	return ledger.Entry{UID: known.UID, Version: known.Version}
}
