package stream

import (
	"context"
	"errors"
	"io"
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
	waiting      time.Time // since when; zero while the consumer has the goroutine
	interrupting bool
}

// limits says when a request is stalled: it may be silent until timeout has
// passed, and beyond that for no longer than stallAfter.
type limits struct{ timeout, stallAfter time.Duration }

// fetch makes a request under the watchdog, and gives read the response. read
// returns either its own error, or a failure to read for fetch to classify.
func (d *watchdog) fetch(ctx context.Context, client *api.Client, r api.Request, l limits, out Flusher, read func(*api.Response) (own, failure error)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d.arm(cancel, l)
	defer d.disarm()

	resp, err := client.Do(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Close()
	resp.Body = &progressReader{body: resp.Body, watchdog: d, out: out}
	own, failure := read(resp)
	if failure != nil && own == nil {
		return resp.Failure(ctx, failure)
	}
	return own
}

// progressBytes is how many bytes count as progress, so that a large object gets across a
// slow link and a few bytes at a time are still a stall.
const progressBytes = 32 << 10

type progressReader struct {
	body     io.Reader
	watchdog *watchdog
	out      Flusher
	read     int
}

func (p *progressReader) Read(b []byte) (int, error) {
	if p.out.NeedsFlush() {
		p.watchdog.pause()
		p.out.Flush()
		p.watchdog.resume(time.Now())
	}
	n, err := p.body.Read(b)
	if p.read += n; p.read >= progressBytes {
		p.read = 0
		p.watchdog.resume(time.Now())
	}
	return n, err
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
	now := time.Now()
	var quiet time.Duration
	if !d.waiting.IsZero() {
		quiet = now.Sub(d.waiting)
	}
	left := d.limits.stallAfter - min(quiet, now.Sub(d.began)-d.limits.timeout)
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
