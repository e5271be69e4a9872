package stream

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// Timers belong to a consumer that acts when a change has not come for some time. Silence cannot tell it
// that: the change may be stuck on a dead connection. Only the stream's goroutine calls them.
type Timers interface {
	// Next returns the earliest deadline, or zero if there is none.
	Next() time.Time

	// Passed says that the stream is live, and has delivered every change from before t.
	Passed(t time.Time)
}

// fewEvents is far less than a server sends in a brief watch if it has a backlog.
const fewEvents = 100

// deadlines finds out that a time has passed for the stream, which one of these shows:
//
//   - A watch ends on time, and has brought its replay and few other events. Near a deadline, an idle stream makes brief ones.
//   - A long watch brings a version that the server had at that time. A busy stream reads one for that.
//   - The stream has caught up by a list, or by resuming.
//
// Either of the first two takes a request a second, which is all that the [pace] allows.
type deadlines struct {
	timers    Timers    // may be nil
	notBefore time.Time // bounds the requests, however many timers there are
	busy      bool      // the last watch brought too many events

	looksCutFor   time.Duration // the total length of the watches in a row that looked cut
	skippedReplay time.Time     // the first since the last list or audit; see [Stream.mayLackChanges]

	alarm    *time.Timer // interrupts an idle watch shortly before a deadline
	alarmFor time.Time

	read *deadlineRead // may be nil
}

// A deadlineRead asks for the server's version, beside the watch.
type deadlineRead struct {
	began   time.Time
	cancel  context.CancelFunc
	done    chan struct{} // closed once the rest is set
	version ledger.Version
	err     error
}

// nextDeadline returns the time that must be shown to have passed, or zero.
func (s *Stream) nextDeadline() time.Time {
	d := &s.deadlines
	if d.timers == nil || !s.auditor.synced {
		return time.Time{}
	}
	if _, onTrial := s.findings(); onTrial && s.mayLackChanges() {
		return time.Time{} // Brief watches would only put off the audit's result.
	}
	next := d.timers.Next()
	if !next.IsZero() && next.Before(d.notBefore) {
		return d.notBefore
	}
	return next
}

// mayLackChanges reports whether timers must wait for the audit that makes up for a skipped replay.
// That may never succeed, so they do not wait for long.
func (s *Stream) mayLackChanges() bool {
	skipped := s.deadlines.skippedReplay
	return !skipped.IsZero() && time.Since(skipped) <= 2*s.config.MaxSilence
}

// wantsBriefWatch is true too where a long one would not last as long as a brief one.
func (s *Stream) wantsBriefWatch() bool {
	next := s.nextDeadline()
	return !next.IsZero() && time.Until(next) <= 2*briefWatch && !s.deadlines.busy
}

// pollDeadline is called after each event of a watch that is to last for timeout.
func (s *Stream) pollDeadline(ctx context.Context, timeout time.Duration) (err error) {
	if next := s.nextDeadline(); timeout > briefWatch && !next.IsZero() && !time.Now().Before(next) {
		err = s.checkVersion(ctx)
	}
	s.setDeadlineAlarm(timeout)
	return err
}

func (s *Stream) setDeadlineAlarm(timeout time.Duration) {
	d := &s.deadlines
	switch next := s.nextDeadline(); {
	case next.Equal(d.alarmFor) || timeout <= briefWatch:
	case next.IsZero():
		d.stopAlarm()
	default:
		d.alarmFor = next
		d.alarm.Reset(time.Until(next) - briefWatch)
	}
}

// checkVersion begins a read, or acts on its result. After a failure it returns errInterrupted, for a brief watch.
func (s *Stream) checkVersion(ctx context.Context) error {
	d := &s.deadlines
	if d.read == nil {
		d.read = s.readVersion(ctx)
	}
	if !channel.IsClosed(d.read.done) {
		return nil
	}
	r := d.read
	ordered := r.version.Ordered() && s.checkpoint.ResourceVersion.Ordered()
	switch {
	case r.err == nil && !ordered || api.CauseOf(r.err) == api.Forbidden:
		s.passed(s.Status().AsOf) // There will be no better evidence.
		d.notBefore = time.Now().Add(briefWatch)
	case r.err != nil:
		d.notBefore = time.Now().Add(2 * briefWatch)
		return errInterrupted
	case r.version.AtMost(s.checkpoint.complete()):
		s.passed(r.began)
	default:
		return nil
	}
	d.dropRead()
	return nil
}

func (s *Stream) readVersion(ctx context.Context) *deadlineRead {
	ctx, cancel := context.WithCancel(ctx)
	r := &deadlineRead{began: time.Now(), cancel: cancel, done: make(chan struct{})}
	from := s.sideSource(s.machine.timing.grace())
	go func() {
		defer close(r.done)
		r.version, r.err = from.serverVersion(ctx)
	}()
	return r
}

func (d *deadlines) dropRead() {
	if r := d.read; r != nil {
		r.cancel()
		<-r.done
		d.read = nil
	}
}

func (d *deadlines) stopAlarm() {
	d.alarmFor = time.Time{}
	d.alarm.Stop()
}

// endWatch is called after each watch, however that has ended.
func (d *deadlines) endWatch() {
	d.stopAlarm()
	d.dropRead()
	d.busy = false
}

// endedOnTime takes a watch that has just done so.
func (s *Stream) endedOnTime(o *watchOutcome) {
	d := &s.deadlines
	if o.looksCut() {
		d.looksCutFor += time.Since(o.began)
	} else {
		d.looksCutFor = 0
	}
	// If all watches look so, a gateway holds their answers back.
	cut := d.looksCutFor > 0 && d.looksCutFor < s.config.MaxSilence
	switch {
	case o.changes && (o.events >= fewEvents || o.busy > briefWatch/2 || cut):
		d.busy = true
	case !cut && !s.lacksReplay(o):
		s.passed(o.began.Add(min(o.timeout, time.Since(o.began)))) // The server cannot have ended it sooner.
	}
}

// looksCut reports whether a slow path may have closed a watch in its backlog. Such a watch brings its events
// in one burst, and ends right after that or its headers, but late.
func (o watchOutcome) looksCut() bool {
	const burst, rightAfter, late = briefWatch / 2, briefWatch / 20, briefWatch / 2
	return o.spread <= burst && o.lastSilence <= rightAfter && !o.overdue && time.Since(o.began)-o.busy > o.timeout+late
}

// passed takes the evidence that all changes from before t have been delivered.
func (s *Stream) passed(t time.Time) {
	d := &s.deadlines
	if next := s.nextDeadline(); next.IsZero() || t.Before(next) {
		return
	}
	rest := briefWatch
	if s.renewal() != renewalIsFree {
		rest = s.config.MaxSilence
	}
	if s.Status().Live && !s.mayLackChanges() {
		d.timers.Passed(t)
	} else {
		rest = max(rest, s.machine.timing.grace())
	}
	d.notBefore = t.Add(rest)
}
