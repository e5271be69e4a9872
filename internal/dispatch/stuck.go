package dispatch

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/backoff"
)

// calls knows since when the user's code has had the turn.
type calls struct {
	limit time.Duration

	mu    sync.Mutex
	began time.Time
	freed time.Time // when a call that was stuck last returned
}

func (c *calls) begin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.began = time.Now()
}

func (c *calls) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if took := time.Since(c.began); took >= c.limit {
		c.freed = c.began.Add(took)
	}
	c.began = time.Time{}
}

func (c *calls) lastFreed() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.freed
}

func (c *calls) current() (began time.Time, running time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.began.IsZero() {
		return c.began, 0
	}
	return c.began, time.Since(c.began)
}

// Stuck returns an error while one call has been running for too long, and since
// when that has or has not been so.
func (d *Dispatcher[E]) Stuck() (since time.Time, _ error) {
	began, running := d.calls.current()
	if running < d.config.MaxCallTime {
		return d.calls.lastFreed(), nil
	}
	return began.Add(d.config.MaxCallTime), fmt.Errorf("the handler is stuck: one call has been running for %v", running.Round(time.Second))
}

// announceStuck logs each call that gets stuck, once, until ctx ends.
func (d *Dispatcher[E]) announceStuck(ctx context.Context) {
	var announced time.Time
	for wait := d.config.MaxCallTime; backoff.Sleep(ctx, wait) == nil; {
		began, running := d.calls.current()
		if wait = d.config.MaxCallTime - running; wait > 0 {
			continue
		}
		if wait = d.config.MaxCallTime; !began.Equal(announced) {
			announced = began
			d.config.Logger.Warn("handler is stuck; no stream is live", "running", running.Round(time.Second))
		}
	}
}
