package stream

import (
	"context"
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/backoff"
	"github.com/steadywatch/steadywatch/internal/ledger"
)

// doubt is how much of what a stream believes needs checking.
type doubt int

const (
	doubtNothing  doubt = iota
	doubtPosition       // the server may be behind it: one small read tells
	doubtLedger         // anything may differ: only a list tells
)

// errRepair leaves a watch for a list.
var errRepair = errors.New("repair")

// auditor decides when to audit and what an audit's findings mean. It belongs to
// the stream's goroutine.
type auditor struct {
	every  time.Duration
	timing timing

	current *audit
	owed    doubt
	due     time.Time // of the routine audit; zero for none

	notBefore     time.Time // after a failed audit
	listNotBefore time.Time // so that a flapping path is not a string of lists
	failures      int       // in a row
	repairs       int       // in a row

	// interrupted says that contact was lost since ledger and server last agreed.
	interrupted bool

	forced bool // by watches that lead nowhere
	repair bool // a verdict that has yet to be acted on
}

func (a *auditor) doubt(d doubt) { a.owed = max(a.owed, d) }

func (a *auditor) force() {
	if !a.forced {
		a.forced = true
		a.doubt(doubtLedger)
	}
}

// schedule sets the routine audit, with jitter so that streams fall out of step.
func (a *auditor) schedule(every time.Duration) {
	a.due = time.Time{}
	if every > 0 {
		a.due = time.Now().Add(backoff.Stretch(every * 9 / 10))
	}
}

// settle notes that ledger and server agree. A server that has withheld events
// may go on doing so, and is checked again soon.
func (a *auditor) settle() {
	a.owed, a.interrupted, a.forced = doubtNothing, false, false
	every := a.every
	if soon := a.timing.watch() << min(max(a.repairs-1, 0), 2); a.repairs > 0 && (every <= 0 || soon < every) {
		every = soon
	}
	a.schedule(every)
}

// stop ends the current audit. What it was to check is still owed.
func (a *auditor) stop() {
	if a.current != nil {
		a.current.cancel()
		<-a.current.done
		a.doubt(a.current.depth)
		a.current = nil
	}
}

// next returns when the next audit should start, and how deep it should go.
func (a *auditor) next() (time.Time, doubt) {
	at := a.due
	switch {
	case a.owed == doubtPosition:
		return a.notBefore, doubtPosition
	case a.owed == doubtLedger:
		at = a.listNotBefore
	case at.IsZero():
		return at, doubtNothing
	}
	if at.Before(a.notBefore) {
		at = a.notBefore
	}
	return at, doubtLedger
}

// limit shortens a watch so that it ends when the auditor has something to do.
func (a *auditor) limit(timeout time.Duration) time.Duration {
	until := timeout
	switch at, depth := a.next(); {
	case a.current == nil && depth != doubtNothing:
		until = min(time.Until(at), timeout) + time.Second - 1
	case a.current == nil:
	case a.current.finished():
		until = a.timing.grace()
	case a.every > 0:
		until = a.every
	}
	return min(timeout, max(until.Truncate(time.Second), briefWatch))
}

func (a *auditor) saw(key []byte, version ledger.Version, deleted bool) {
	a.forced = false
	if a.current != nil {
		a.current.saw(key, version, deleted)
	}
}

// watchEnded counts the chances that the watch has had to clear the suspects.
func (a *auditor) watchEnded(o outcome) {
	punctual := o.err == nil && !o.interrupted
	if punctual || o.progress {
		a.forced = false
	}
	c := a.current
	switch {
	case c == nil || !c.finished() || o.began.Before(c.ended):
	case punctual && (!o.changes || !c.version.Ordered()):
		c.quietWatches++
	case o.err != nil && !o.progress:
		c.failedWatches++
	}
}

// tendAudit starts an audit that is due, and judges one that is ready. It
// returns errRepair if the stream must list.
func (s *Stream) tendAudit(ctx context.Context) error {
	a := &s.auditor
	if s.machine.state != Watching {
		return nil
	}
	if a.current != nil && a.current.finished() {
		if err := s.judge(ctx, a.current); err != nil {
			return err
		}
	}
	if a.repair {
		return errRepair
	}
	// Until a watch works again the server is most likely still away.
	if a.current == nil && (!s.machine.unproven || a.forced) {
		if at, depth := a.next(); depth != doubtNothing && !time.Now().Before(at) {
			s.startAudit(ctx, depth)
		}
	}
	return nil
}

func (s *Stream) startAudit(ctx context.Context, depth doubt) {
	ctx, cancel := context.WithCancel(ctx)
	c := &audit{
		depth: depth, ledger: s.ledger, position: s.checkpoint.Position, began: time.Now(),
		cancel: cancel, done: make(chan struct{}),
	}
	if depth == doubtLedger {
		c.touched, c.suspects = map[string]ledger.Version{}, map[string]suspect{}
	}
	s.auditor.current, s.auditor.owed = c, doubtNothing

	failures := s.auditor.failures
	l := listing{
		client: s.config.Client, selection: s.selection(), dog: new(watchdog),
		pageSize: max(fullPage>>min(failures, 9), 1), patience: s.machine.timing.progress() << min(failures, 3),
	}
	awaited := !s.report.snapshot().Synced
	go func() {
		defer cancel()
		c.run(ctx, l)
		c.ended = time.Now()
		urgent := ctx.Err() == nil && (awaited || c.rolledBack || c.err == nil && c.differences() > 0 || c.err != nil && failures < triesPerWay)
		if urgent {
			defer s.dog.hurry()
		}
		close(c.done)
	}()
}

// judge acts on a finished audit, unless the watch still has a chance to clear
// its suspects.
func (s *Stream) judge(ctx context.Context, c *audit) error {
	a := &s.auditor
	differences := c.differences()
	switch {
	case c.err != nil:
		return s.auditFailed(ctx, c)
	case c.rolledBack:
		s.rewind(behind(c.version, c.position))
		a.current, a.repair = nil, true
		return nil
	case c.depth == doubtPosition:
		a.current, a.failures = nil, 0
		return nil
	case a.forced && c.failedWatches < 2:
		return nil
	case a.forced:
		s.config.Logger.Warn("watch makes no progress; listing instead", "stream", s.report.name)
		a.repair = true
	case differences == 0:
		a.repairs = 0
	case c.quietWatches > 0 || c.version.AtMost(s.checkpoint.Position):
		s.config.Logger.Warn("audit found differences; listing again", "stream", s.report.name, "objects", differences)
		s.counters.add(func(c *Counts) { c.AuditRepairs += uint64(differences) })
		a.repairs++
		a.repair = true
	default:
		return nil
	}

	s.counters.add(func(c *Counts) { c.Audits++ })
	a.current, a.failures = nil, 0
	a.listNotBefore = c.ended.Add(max(s.machine.timing.grace(), 4*c.ended.Sub(c.began)))
	if a.repair {
		return nil
	}
	if a.owed == doubtNothing {
		a.settle()
	}
	return s.caughtUp(ctx)
}

func (s *Stream) auditFailed(ctx context.Context, c *audit) error {
	a := &s.auditor
	failure, ok := errors.AsType[*api.Error](c.err)
	if !ok {
		return c.err
	}
	status := s.report.snapshot()
	if !status.Synced && !a.forced && c.quietWatches == 0 && failure.RetryAfter == 0 {
		return nil // A quiet watch is the next best sign of having caught up.
	}
	a.current = nil
	a.doubt(c.depth)
	a.failures++
	limit := time.Duration(s.machine.timing)
	if failure.Cause == api.Forbidden || a.failures > 20 {
		limit *= 20
	}
	a.notBefore = c.ended.Add(max(backoff.Delay(a.failures+3, limit), backoff.Stretch(failure.RetryAfter)))
	if a.failures == triesPerWay && status.Live {
		s.config.Logger.Warn("audit keeps failing", "stream", s.report.name, "error", failure)
	}
	if c.quietWatches == 0 {
		return nil
	}
	return s.caughtUp(ctx)
}

// caughtUp tells the consumer, if the stream resumed and has not said so yet.
func (s *Stream) caughtUp(ctx context.Context) error {
	if s.report.snapshot().Synced {
		return nil
	}
	return s.synced(ctx)
}
