package stream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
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
// From then on the stream ends each watch itself, and a test watch gives the proof of life. Two faults at
// once can give the same signs, so the stream keeps its short watches until a quiet one is overdue too.

// timeouts is what a stream has learned of how its watches end.
type timeouts struct {
	kept      bool // a watch has ended on time
	ignored   bool
	confirmed bool // since then, a watch without changes was overdue too
	testWorks bool // a test watch has brought something, or a streaming list has
	noProbe   bool // the server refuses the selector of [api.Selection.Probe]

	passed ledger.Version // one that the server had reached before the last overdue watch began
}

// canTest reports whether a test watch must bring something. A streaming list has an end
// bookmark, and a watch from "0" has only the objects.
func (t timeouts) canTest(streamed bool, objects int) bool {
	return streamed && !t.noProbe || (t.testWorks || t.kept) && objects > 0
}

func (s *Stream) canTest() bool {
	return s.machine.timeouts.canTest(s.machine.streamed, s.ledger.Len())
}

// overdueCheck runs beside one watch, and decides about it if it does not end as it was asked to.
type overdueCheck struct {
	enabled  bool
	from     source // for a test watch
	streamed bool   // the stream's last list was a streaming list
	timing   timing
	server   ledger.Version // where the server was before the watch began

	running  sync.WaitGroup
	cancel   context.CancelFunc
	answered atomic.Bool // the test watch has brought something, and so will soon be over

	// Only the check's goroutine uses these, until it has ended.
	timeouts
	proved bool // the watch counts as one that has ended on time
}

// checkOverdue interrupts the next watch soon after its timeout, which is in left, if the
// path is shown to work. [Stream.endOverdueCheck] must follow.
func (s *Stream) checkOverdue(ctx context.Context, left time.Duration) *overdueCheck {
	m := &s.machine
	stalls := m.failures.stalls
	// After an outage, the watches of all streams are late at once, and that says nothing of the path.
	outage := m.failures.recent > 0 && (m.failures.cause == api.Unreachable || m.failures.cause == api.Broken)
	// A path that stalls every watch must not get twice the requests.
	testDue := stalls == 0 && !outage || stalls%(2*triesBeforeChange) == triesBeforeChange
	c := &overdueCheck{
		enabled: m.timeouts.ignored || !m.timeouts.kept && testDue, timeouts: m.timeouts,
		from: s.sideSource(0), streamed: m.streamed, timing: m.timing, server: s.prover.lastRead(),
	}
	ctx, c.cancel = context.WithCancel(ctx)
	if !c.enabled {
		return c
	}
	wait := left + m.path.lateness + m.timing.grace()/5
	if c.ignored && !c.confirmed {
		wait += m.timing.grace() * 2 / 5 // A slow path may yet bring the end.
	}
	c.running.Go(func() {
		if backoff.Sleep(ctx, wait) != nil {
			return
		}
		if s.decideOverdue(ctx, c, stalls); c.proved {
			s.watchdog.interruptWhenIdle()
		}
	})
	return c
}

// endOverdueCheck takes the watch's error, and returns nil in its place if the watch has worked.
func (s *Stream) endOverdueCheck(ctx context.Context, c *overdueCheck, o *watchOutcome, err error) error {
	m, cause := &s.machine, api.CauseOf(err)
	// With a short MaxSilence, a watch stalls before its test is over.
	if mayPass := m.timeouts.ignored || c.answered.Load(); cause != api.Stalled || !mayPass {
		c.cancel()
	}
	c.running.Wait()
	c.cancel()

	// The first close is routine, so it needs no test.
	closedAgain := cause == api.Closed && time.Since(o.began) >= 2*briefWatch && (c.ignored || m.path.closedAfter > 0)
	switch {
	case err == nil:
		c.timeouts = timeouts{kept: true}
	case closedAgain && c.enabled && !c.proved:
		closed := time.Now()
		s.decideOverdue(ctx, c, 0)
		o.began = o.began.Add(time.Since(closed)) // The test is no part of the watch's age.
	case cause == api.Stalled && o.lateNews && (!c.kept || m.failures.stalls > 1):
		c.proved, c.ignored, c.testWorks = true, true, c.testWorks || c.streamed
	}
	wasIgnored := m.timeouts.ignored
	m.timeouts = c.timeouts
	if !errors.Is(err, errInterrupted) && cause != api.Closed && cause != api.Stalled {
		return err
	}

	// A path that stalls after a few events or bytes also passes the test.
	heldBack := o.changes && s.checkpoint.ResourceVersion.Before(c.passed) && m.state.name() == Watching
	if heldBack || c.proved && o.endedInEvent {
		m.timeouts.ignored = wasIgnored
		return api.Errorf(api.Stalled, "stalled: a watch has stopped before it had brought all changes")
	}
	if !c.proved {
		return err
	}
	o.overdue, s.watchedUntil, m.timeouts.passed = true, time.Now(), c.server
	m.timeouts.confirmed = c.confirmed || wasIgnored && !o.changes
	if !s.canTest() && !o.progress && !s.positionOnly {
		s.auditor.require() // Nothing else can show that the watch has missed no change.
	}
	return nil
}

// decideOverdue finds out whether the path serves watches and ignores their timeouts.
func (s *Stream) decideOverdue(ctx context.Context, c *overdueCheck, stalls int) {
	switch {
	case c.ignored && !c.canTest(c.streamed, s.ledger.Len()):
		c.proved = true
	case s.mayTest(ctx, c.ignored, stalls) && c.test(ctx):
		c.proved, c.ignored, c.testWorks = true, true, true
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

// errTestOver ends a test watch that has shown what it was to show.
var errTestOver = errors.New("the test is over")

// test reports whether a test watch passes.
func (c *overdueCheck) test(ctx context.Context) bool {
	if c.streamed && !c.noProbe {
		r := c.from.selection.Probe().StreamingList()
		r.Query.Set("timeoutSeconds", "1")
		err := c.readTest(ctx, r)
		cause := api.CauseOf(err)
		if c.noProbe = cause == api.Invalid || cause == api.Forbidden; !c.noProbe {
			return errors.Is(err, errTestOver)
		}
	}
	return errors.Is(c.readTest(ctx, c.from.selection.Watch("0", briefWatch)), errTestOver)
}

// readTest returns errTestOver if a brief watch brings something. Until timeouts are known to be
// ignored, the watch must also outlast its own.
func (c *overdueCheck) readTest(ctx context.Context, r api.Request) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	outlasted := time.AfterFunc(never, func() { cancel(errTestOver) }) // This is no stall, so the connection is kept.
	defer outlasted.Stop()
	outlast, stallAfter := briefWatch+c.timing.grace()/5, max(c.timing.grace()*2/5, time.Second)
	if !c.ignored {
		stallAfter += outlast // On a slow path that wait begins late.
	}
	c.from.limits = limits{briefWatch, stallAfter}
	return c.from.events(ctx, r, func(e *wire.Event) error {
		if c.ignored {
			return errTestOver
		}
		if (e.Type == watch.Added || e.InitialEnd) && !c.answered.Swap(true) {
			outlasted.Reset(outlast)
		}
		return nil
	})
}
