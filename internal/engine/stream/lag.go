package stream

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
)

// maxReads bounds the version reads that a stream keeps while no change passes them.
const maxReads = 16

// lag measures how late a stream's events are. That is the sum of two times: an event's
// delay before it arrived, and its wait since then. It needs the mutex of its [readAhead].
type lag struct {
	// A change that is not newer than a version read had been made by the time of that read.
	reads       []versionRead // that no change has passed, oldest first
	last        ledger.Version
	lastArrived time.Time
	delay       time.Duration // at least this; it holds until a change passes the next read

	synced  bool
	wasFull bool // at the last check
	tooLong bool
	since   time.Time // when tooLong last changed
}

type versionRead struct {
	version ledger.Version
	at      time.Time
}

// versionRead notes that the server had reached a version at a time.
func (a *readAhead) versionRead(version ledger.Version, at time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	l := &a.lag
	if !version.Ordered() || version.AtMost(l.last) {
		return
	}
	if len(l.reads) == maxReads {
		l.reads = slices.Delete(l.reads, maxReads/2, maxReads/2+1)
	}
	l.reads = append(l.reads, versionRead{version, at})
}

func (l *lag) forgetReads() { l.reads, l.last, l.delay = nil, ledger.Version{}, 0 }

// changed notes a change on a watch. A replay, or no version, tells nothing.
func (l *lag) changed(version ledger.Version, arrived time.Time) {
	if !version.Ordered() || version.AtMost(l.last) {
		return
	}
	for ; len(l.reads) > 0 && l.reads[0].version.Before(version); l.reads = l.reads[1:] {
		l.delay = max(l.lastArrived.Sub(l.reads[0].at), 0)
	}
	if len(l.reads) > 0 {
		l.delay = max(l.delay, arrived.Sub(l.reads[0].at))
	}
	l.last, l.lastArrived = version, arrived
}

func (l *lag) needsChecks() bool { return l.tooLong || l.delay > 0 }

// measureLag returns the lag, and the part of it that was spent before arrival. It needs a.mu.
func (a *readAhead) measureLag(now time.Time) (total, delay time.Duration) {
	arrived := a.arrived
	for _, r := range a.queue {
		if !arrived.IsZero() {
			break
		}
		arrived = r.firstChange
	}
	switch {
	case !a.lag.synced:
		return 0, 0
	case arrived.IsZero():
		return a.lag.delay, a.lag.delay
	}
	return a.lag.delay + now.Sub(arrived), a.lag.delay
}

// asOf returns now, less the lag.
func (a *readAhead) asOf(now time.Time) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	total, _ := a.measureLag(now)
	return now.Add(-total)
}

// drained notes that the server had nothing more for the stream when it sent what is being handled.
func (s *Stream) drained() { s.report.caughtUp(s.ahead.asOf(time.Now())) }

// setSynced starts the measuring. A first list is not lag, but the changes that wait behind it are.
func (a *readAhead) setSynced(report *reporter, listed bool) {
	a.mu.Lock()
	if a.lag.synced = true; listed {
		a.arrived = time.Time{}
	}
	a.mu.Unlock()
	a.checkLag(report)
}

// checkLag logs when the lag grows past MaxSilence, and when it is under half of that again.
func (a *readAhead) checkLag(report *reporter) {
	a.mu.Lock()
	l := &a.lag
	if a.arrived.IsZero() && time.Since(l.lastArrived) > timing(report.maxSilence).grace() {
		l.delay = 0 // Nothing more is on its way.
	}
	total, delay := a.measureLag(time.Now())
	began, ended := !l.tooLong && total > report.maxSilence, l.tooLong && total <= report.maxSilence/2
	lasted, full := time.Since(l.since), a.full && l.synced
	filled := full && !l.wasFull
	if l.wasFull = full; began || ended {
		l.tooLong, l.since = began, time.Now()
		a.arm()
	}
	a.mu.Unlock()

	switch {
	case began:
		report.logger.Warn("stream lags, and is not live", "stream", report.name, "error", lagError(total, delay))
	case ended:
		report.logger.Info("stream no longer lags", "stream", report.name, "after", lasted.Round(time.Second))
	}
	if filled {
		report.logLimited(slog.LevelWarn, "no memory is left to read ahead; changes wait on the server", "limit", readAheadLimit)
	}
}

func lagError(total, delay time.Duration) error {
	cause := "they come faster than they are handled"
	if delay > total/2 {
		cause = "they had waited on the server, or on the way from it"
	}
	return fmt.Errorf("events are handled %v late: %s", total.Round(time.Second), cause)
}

// addLag adds the lag to a stream's status.
func (a *readAhead) addLag(status *Status) {
	a.mu.Lock()
	defer a.mu.Unlock()
	total, delay := a.measureLag(time.Now())
	status.Lag = total
	if status.Live && a.lag.since.After(status.Since) {
		status.Since = a.lag.since
	}
	if !a.lag.tooLong {
		return
	}
	if status.Live = false; status.Err == nil {
		status.Err = lagError(total, delay)
	} else {
		status.Err = fmt.Errorf("%w; also: %w", status.Err, lagError(total, delay))
	}
}
