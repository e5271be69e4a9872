package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// errInterrupted ends a request that the stream has no more use for.
var errInterrupted = errors.New("interrupted")

// idleGap is how long a request must have been quiet before it is interrupted, so
// that what is already on its way still arrives.
const idleGap = 200 * time.Millisecond

// watchdog ends a request that has stopped making progress. It counts only the
// time spent waiting for the server, and its timer wakes once a deadline, not
// once an event.
type watchdog struct {
	mu           sync.Mutex
	cancel       context.CancelCauseFunc // nil between requests
	timer        *time.Timer
	limits       limits
	began        time.Time
	waiting      time.Time // since when; zero while nothing waits for the server
	interrupting bool
}

// limits says when a request is stalled: it may be silent until timeout has
// passed, and beyond that for no longer than stallAfter.
type limits struct{ timeout, stallAfter time.Duration }

// open makes a request under the watchdog.
func (d *watchdog) open(ctx context.Context, client *api.Client, r api.Request, l limits) (*body, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	began := time.Now()
	d.arm(cancel, l)
	resp, err := client.Do(ctx, r)
	if err != nil {
		d.disarm()
		cancel(nil)
		return nil, err
	}
	d.pause()
	return &body{ctx: ctx, cancel: cancel, response: resp, watchdog: d, quiet: time.Since(began)}, nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// progressBytes is how many bytes count as progress, so that a large object gets across a
// slow link and a few bytes at a time are still a stall.
const progressBytes = 32 << 10

// body is a response under a watchdog, whose clock runs only in Read. One goroutine
// at a time uses it.
type body struct {
	ctx      context.Context //nolint:containedctx // It is that of the request.
	cancel   context.CancelCauseFunc
	response *api.Response
	watchdog *watchdog

	arrived time.Time     // when Read last returned
	quiet   time.Duration // spent waiting since the last progress
	read    int           // bytes since then
	err     error         // that ended the reading
	closed  bool
}

// Read never returns both bytes and an error.
func (b *body) Read(p []byte) (n int, _ error) {
	if b.err == nil {
		since := time.Now().Add(-b.quiet)
		b.watchdog.resume(since)
		n, b.err = b.response.Body.Read(p)
		b.watchdog.pause()
		b.arrived = time.Now()
		b.quiet = b.arrived.Sub(since)
	}
	if b.read += n; b.read >= progressBytes {
		b.progress()
	}
	if n > 0 {
		return n, nil
	}
	return 0, b.err
}

// progress says that a whole event or object has come.
func (b *body) progress() { b.quiet, b.read = 0, 0 }

// failure classifies an error from reading. It must be called before close.
func (b *body) failure(err error) error { return b.response.Failure(b.ctx, err) }

func (b *body) close() {
	if !b.closed {
		b.closed = true
		b.response.Close()
		b.watchdog.disarm()
		b.cancel(nil)
	}
}

func (d *watchdog) arm(cancel context.CancelCauseFunc, l limits) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancel, d.limits, d.began = cancel, l, time.Now()
	d.waiting = d.began
	if d.timer == nil {
		d.timer = time.AfterFunc(time.Hour, d.check)
	}
	d.decide()
}

func (d *watchdog) disarm() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancel = nil
	d.timer.Stop()
}

// pause stops the clock.
func (d *watchdog) pause() { d.resume(time.Time{}) }

// resume starts the clock.
func (d *watchdog) resume(since time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = since
}

// silence returns how long the request has waited for progress. It is zero while nothing reads.
func (d *watchdog) silence() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.quiet()
}

// quiet needs d.mu.
func (d *watchdog) quiet() time.Duration {
	if d.waiting.IsZero() {
		return 0
	}
	return time.Since(d.waiting)
}

// interruptWhenIdle ends the current or next request once it is idle for idleGap, until
// clearInterrupt is called. Any goroutine may call it.
func (d *watchdog) interruptWhenIdle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.interrupting = true
	d.decide()
}

func (d *watchdog) clearInterrupt() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.interrupting = false
}

func (d *watchdog) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.decide()
}

// decide ends the request, or sets the timer for the earliest time at which it
// might have to.
func (d *watchdog) decide() {
	if d.cancel == nil {
		return
	}
	quiet := d.quiet()
	left := d.limits.stallAfter - min(quiet, time.Since(d.began)-d.limits.timeout)
	switch {
	case left <= 0:
		d.cancel(api.Errorf(api.Stalled, "stalled: nothing from the server for %v", quiet.Round(100*time.Millisecond)))
	case d.interrupting && quiet >= idleGap:
		d.cancel(errInterrupted)
	case d.interrupting:
		d.timer.Reset(min(left, idleGap-quiet))
	default:
		d.timer.Reset(left)
	}
}
