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

// lull is how long a hurried request must have been quiet before it is ended, so
// that what is already on its way still arrives.
const lull = 200 * time.Millisecond

// watchdog ends a request that has stopped making progress. It counts only the
// time spent waiting for the server, and its timer wakes once a deadline, not
// once an event.
type watchdog struct {
	mu      sync.Mutex
	cancel  context.CancelCauseFunc // nil between requests
	timer   *time.Timer
	limits  limits
	began   time.Time
	waiting time.Time // since when; zero while the consumer has the goroutine
	hurried bool
}

// limits says when a request is stalled: it may be silent until timeout has
// passed, and beyond that for no longer than patience.
type limits struct{ timeout, patience time.Duration }

// fetch makes a request under the watchdog, and gives read the response. read
// returns either its own error, or a failure to read for fetch to classify.
// idle, which may be nil, is as in [Relay].
func (d *watchdog) fetch(ctx context.Context, client *api.Client, r api.Request, l limits, idle func() bool, read func(*api.Response) (own, failure error)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d.arm(cancel, l)
	defer d.disarm()

	resp, err := client.Do(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Close()
	resp.Body = &feeder{body: resp.Body, dog: d, idle: idle}
	own, failure := read(resp)
	if failure != nil && own == nil {
		return resp.Failure(ctx, failure)
	}
	return own
}

// meal is how many bytes count as progress, so that a large object gets across a
// slow link and a trickle is still a stall.
const meal = 32 << 10

type feeder struct {
	body io.Reader
	dog  *watchdog
	idle func() bool
	read int
}

func (f *feeder) Read(p []byte) (int, error) {
	if f.idle != nil {
		since := f.dog.rest()
		if f.idle() {
			since = time.Now()
		}
		f.dog.wait(since)
	}
	n, err := f.body.Read(p)
	if f.read += n; f.read >= meal {
		f.read = 0
		f.dog.wait(time.Now())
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

// rest stops the clock, and returns since when it ran.
func (d *watchdog) rest() (since time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	since, d.waiting = d.waiting, time.Time{}
	return since
}

// wait starts the clock.
func (d *watchdog) wait(since time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = since
}

// hurry ends the current or next request at its first lull, until calm is
// called. Any goroutine may call it.
func (d *watchdog) hurry() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hurried = true
	d.decide()
}

func (d *watchdog) calm() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hurried = false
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
	left := d.limits.patience - min(quiet, now.Sub(d.began)-d.limits.timeout)
	switch {
	case left <= 0:
		d.cancel(api.Errorf(api.Stalled, "stalled: nothing from the server for %v", quiet.Round(100*time.Millisecond)))
	case d.hurried && quiet >= lull:
		d.cancel(errInterrupted)
	case d.hurried:
		d.timer.Reset(min(left, lull-quiet))
	default:
		d.timer.Reset(left)
	}
}
