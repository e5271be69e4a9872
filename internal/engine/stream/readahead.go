package stream

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// A consumer is slow if it has the stream's goroutine at slowAfter samples in a row, and takes
// less than fastBytes in that time.
const (
	sampleEvery = 100 * time.Millisecond
	slowAfter   = 5
	fastBytes   = 2 << 20
)

// readAhead keeps reading from the server while a stream waits for a slow consumer.
//
// While the consumer keeps up, the stream reads each response itself, and nothing is copied. When it
// does not, a reading goroutine takes the rest of the response into memory. It then makes the requests
// that the stream would make next: for the later pages, for one watch after another, and for a list after
// a 410. When the stream comes to such a request, it takes the response that is waiting. If it wants
// another, all are dropped.
//
// The zero value never reads ahead.
type readAhead struct {
	ctx    context.Context    //nolint:containedctx // It belongs to the run, not to a request.
	cancel context.CancelFunc // of the reading goroutine
	done   sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond // for both goroutines; each sample also wakes them, since other streams may free room
	timer   *time.Timer
	armed   bool

	// The stream's goroutine.
	current    *response
	inConsumer bool
	waiting    bool      // for a chunk of current
	arrived    time.Time // of what it is working on; zero for nothing
	failed     bool      // the last request did

	slowSamples int
	consumed    int    // bytes, since the first of those
	start       func() // begins to read ahead; nil if there is nothing to read

	reading bool        // the reading goroutine has started, and has not given the response back
	queue   []*response // after current
	held    int         // bytes
	full    bool        // room has been lacking, since the stream last held nothing

	lag lag
}

// run allows reading ahead until the returned function is called.
func (a *readAhead) run(ctx context.Context, report *reporter) (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ctx, a.changed.L = ctx, &a.mu
	a.timer = time.AfterFunc(time.Hour, func() { a.checkLag(report); a.sample() })
	a.timer.Stop()
	return func() {
		a.stop()
		a.mu.Lock()
		defer a.mu.Unlock()
		a.dropCurrent() // There is one if the consumer has panicked.
		a.timer.Stop()
		a.timer, a.armed, a.arrived, a.lag = nil, false, time.Time{}, lag{}
	}
}

// take returns the response to r if it has been asked for ahead, and otherwise nil.
func (a *readAhead) take(r api.Request) *response {
	a.mu.Lock()
	if len(a.queue) == 0 || !a.queue[0].answers(r) {
		a.mu.Unlock()
		a.stop()
		return nil
	}
	defer a.mu.Unlock()
	a.current = a.queue[0]
	a.queue = slices.Delete(a.queue, 0, 1)
	a.hold(-responseOverhead)
	return a.current
}

// nextBegan returns a time no later than the sending of the stream's next request, which may have been made ahead.
func (a *readAhead) nextBegan() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) > 0 {
		return a.queue[0].began
	}
	return time.Now()
}

// begin returns the response to a request that the stream has made itself.
func (a *readAhead) begin(r api.Request, b *body, began time.Time) *response {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.failed || r.Lists() && !r.Query.Has("continue") {
		a.lag.forgetReads() // What an outage has delayed is not lag, and a list may follow a rollback.
	}
	a.current = &response{ahead: a, request: r, began: began, body: b}
	return a.current
}

// finish says that the stream is done with a request. Reading ahead goes on only if it is at a later one.
func (a *readAhead) finish(err error) {
	a.mu.Lock()
	a.start, a.failed = nil, api.CauseOf(err) != ""
	if a.failed || a.current != nil && !a.current.request.Lists() {
		a.arrived = time.Time{} // A list's deletions are still to be delivered.
	}
	if len(a.queue) == 0 {
		a.mu.Unlock()
		a.stop()
		a.mu.Lock()
	}
	a.dropCurrent()
	a.mu.Unlock()
}

// dropCurrent needs a.mu.
func (a *readAhead) dropCurrent() {
	if a.current != nil {
		a.current.drop()
		a.current = nil
	}
}

// stop ends the reading ahead, and drops what it has read.
func (a *readAhead) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reading {
		a.cancel()
		if a.current != nil && a.current.body != nil {
			a.current.body.cancel(errInterrupted)
		}
		a.changed.Broadcast()
	}
	a.mu.Unlock()
	a.done.Wait()
	a.mu.Lock()
	for _, r := range a.queue {
		r.drop()
		a.hold(-responseOverhead)
	}
	a.queue, a.reading, a.slowSamples = nil, false, 0
}

// afterList lets the watch from a list's version begin while the consumer gets the list's
// deletions. The stream calls the returned function before its next request.
func (a *readAhead) afterList(from *source, version ledger.Version) (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.start = func() {
		a.goRead(func(ctx context.Context) {
			a.readOn(ctx, from.forReadingAhead(), place{position: Checkpoint{ResourceVersion: version}})
		})
	}
	a.setInConsumer()
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.start, a.inConsumer, a.arrived = nil, false, time.Time{}
	}
}

func (a *readAhead) enterConsumer() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setInConsumer()
}

func (a *readAhead) leaveConsumer() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inConsumer = false
}

// setInConsumer needs a.mu.
func (a *readAhead) setInConsumer() {
	a.inConsumer = true
	a.arm()
}

// arm needs a.mu. The timer is set at most once for each sample, not for each event.
func (a *readAhead) arm() {
	if !a.armed && a.timer != nil {
		a.armed, a.consumed = true, 0
		a.timer.Reset(sampleEvery)
	}
}

// sample starts to read ahead if the consumer is slow.
func (a *readAhead) sample() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		return
	}
	a.changed.Broadcast()
	if a.slowSamples++; !a.inConsumer || a.consumed >= fastBytes {
		a.slowSamples, a.consumed = 0, 0
	}
	if a.slowSamples >= slowAfter && !a.reading && a.start != nil {
		a.start()
	}
	switch a.armed = true; {
	case a.inConsumer && !a.reading:
		a.timer.Reset(sampleEvery)
	case a.reading || a.lag.needsChecks():
		a.timer.Reset(slowAfter * sampleEvery)
	default:
		a.armed = false
	}
}

// goRead starts the reading goroutine. It needs a.mu.
func (a *readAhead) goRead(read func(context.Context)) {
	ctx, cancel := context.WithCancel(a.ctx)
	a.reading, a.cancel = true, cancel
	a.done.Go(func() {
		defer cancel()
		read(ctx)
	})
}

func (a *readAhead) enqueue(r *response) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queue = append(a.queue, r)
	a.hold(responseOverhead)
}

// dequeue removes the last response, unless the stream has taken it.
func (a *readAhead) dequeue(r *response) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if last := len(a.queue) - 1; last >= 0 {
		a.queue = slices.Delete(a.queue, last, last+1)
		r.drop()
		a.hold(-responseOverhead)
	}
}

// hasBacklog reports whether the stream has yet to take something that was read ahead.
func (a *readAhead) hasBacklog() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held > 0 || a.reading && a.inConsumer
}
