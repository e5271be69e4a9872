package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// A server or a gateway may ignore timeoutSeconds, or use a timeout of its own. A quiet watch
// then looks stalled. The stream believes that it is not, only after one of these:
//
//   - A test watch, which must bring something at once, does so and then outlasts its timeout.
//     That counts only if no watch of the stream has ever ended on time.
//   - A watch brings news well after its timeout, and still does not end.
//
// From then on the stream ends each watch itself, and a test watch gives the proof of life.

// timeouts is what a stream has learned of how its watches end.
type timeouts struct {
	seen      bool // a watch has ended on time
	ignored   bool
	testWorks bool // a test watch has brought something
	tests     int  // in a row that have shown nothing
}

// canTest reports whether a test watch that brings nothing is a failure.
func (s *Stream) canTest() bool {
	return s.machine.timeouts.testWorks && (s.machine.streamed || s.ledger.Len() > 0)
}

// overdue decides about a watch that does not end as it was asked to.
type overdue struct {
	timeouts
	from     source // for a test watch
	request  api.Request
	timing   timing
	required bool // see [Stream.canTest]
	proved   bool // the watch counts as one that has ended on time
}

// watchOverdue ends the next watch soon after its timeout, if the path is known to work. The
// returned function turns the watch's error into nil if that is so.
func (s *Stream) watchOverdue(ctx context.Context, o *watchOutcome, left time.Duration) (end func(error) error) {
	m := &s.machine
	d := &overdue{timeouts: m.timeouts, from: s.sideSource(0), timing: m.timing, required: s.canTest()}
	if d.request = d.from.selection.Watch("0", briefWatch); m.streamed {
		d.request = d.from.selection.Probe().StreamingList() // It has an end bookmark, even with no objects.
		d.request.Query.Set("timeoutSeconds", "1")
	}
	// A path that stalls every watch must not get twice the requests.
	decides := d.ignored || !d.seen && (m.failures.stalls == 0 || m.failures.stalls%(2*triesBeforeChange) == triesBeforeChange)

	timed, cancel := context.WithCancel(ctx)
	var timer sync.WaitGroup
	if wait, stalls := left+m.path.lateness+m.timing.grace()/5, m.failures.stalls; decides {
		timer.Go(func() {
			if backoff.Sleep(timed, wait) == nil && s.mayTest(timed, d.ignored, stalls) && d.decide(timed) {
				s.watchdog.interruptWhenIdle()
			}
		})
	}
	return func(err error) error {
		cancel()
		timer.Wait()
		// The first such close is routine, so it needs no test.
		closedAgain := api.CauseOf(err) == api.Closed && time.Since(o.began) >= 2*briefWatch && (d.ignored || m.path.closedAfter > 0)
		if decides && closedAgain && !d.proved {
			s.config.Client.Budget().Spend()
			closed := time.Now()
			d.decide(ctx)
			o.began = o.began.Add(time.Since(closed)) // The test is no part of the watch's age.
		}
		switch {
		case err == nil:
			d.timeouts = timeouts{seen: true}
		case api.CauseOf(err) == api.Stalled && o.lateNews && (!d.seen || m.failures.stalls > 1):
			d.ignored, d.proved = true, true
		}
		m.timeouts = d.timeouts
		cause := api.CauseOf(err)
		if o.overdue = d.proved && (errors.Is(err, errInterrupted) || cause == api.Closed || cause == api.Stalled); !o.overdue {
			return err
		}
		if s.watchedUntil = time.Now(); !s.canTest() && !o.progress && !s.positionOnly {
			s.auditor.require() // Nothing else can show that the watch has missed no change.
		}
		return nil
	}
}

// testQueue holds the streams whose watches keep stalling, and that want a test watch.
const testQueue api.Queue = "timeout"

// mayTest reports whether a test watch is worth a request of the budget.
func (s *Stream) mayTest(ctx context.Context, ignored bool, stalls int) bool {
	budget := s.config.Client.Budget()
	switch silent, _ := s.report.silence(); {
	case !ignored && stalls > 0:
		return budget.Wait(ctx, testQueue) == nil
	case !ignored && silent >= bookmarkSilence-decisionTime && s.member.Cached():
		return false // A bookmark is late too, which an ignored timeout does not explain.
	}
	budget.Spend()
	return true
}

// decide reports whether the path serves watches and ignores their timeouts.
func (d *overdue) decide(ctx context.Context) bool {
	if d.ignored && !d.required && d.tests >= 2 {
		d.proved = true
		return true
	}
	d.from.limits = limits{briefWatch, d.timing.grace() * 2 / 5}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var outlasts *time.Timer
	err := d.from.events(ctx, d.request, func(e *wire.Event) error {
		switch {
		case d.ignored:
			return errListEnd
		case outlasts == nil && (e.Type == watch.Added || e.InitialEnd):
			// This is no stall, so the connection is kept.
			outlasts = time.AfterFunc(briefWatch+d.timing.grace()/5, func() { cancel(errListEnd) })
		}
		return nil
	})
	if outlasts != nil {
		outlasts.Stop()
	}
	if errors.Is(err, errListEnd) || errors.Is(context.Cause(ctx), errListEnd) {
		d.ignored, d.testWorks, d.tests, d.proved = true, true, 0, true
	} else {
		d.tests++
		d.proved = d.ignored && !d.required && ctx.Err() == nil
	}
	return d.proved
}
