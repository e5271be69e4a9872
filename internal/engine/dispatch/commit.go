package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

const (
	// A batch that has grown to this is flushed at once.
	fullEvents = 100_000
	fullBytes  = 32 << 20

	// The pause after a commit lets a busy stream's events share the next. It is a
	// multiple of the time that the store took, which bounds the store's share of
	// the machine. An event that comes alone is committed at once.
	pauseFactor = 20
	minPause    = 10 * time.Millisecond
	maxPause    = 100 * time.Millisecond
)

// batch holds the events that Flush has yet to finish, so that they can come
// again without the server's help. It belongs to the holder of handlerLock.
type batch[E any] struct {
	events []attempted[E]
	after  []func() // see [Dispatcher.AfterFlush]
	size   int
	before int // how many events the last one had
	due    time.Time
	failed bool // Flush has failed, and the events have not all come again
}

type attempted[E any] struct {
	event    E
	attempts int
}

type commit struct {
	puts    map[string][]byte
	deletes []string
}

func (d *Dispatcher[E]) remember(event E, attempts, size int) {
	if d.config.Flush == nil {
		return
	}
	b := &d.batch
	if len(b.events) == 0 {
		b.events, b.due = make([]attempted[E], 0, b.before), time.Now().Add(d.config.FlushEvery)
		channel.Signal(d.wake)
	}
	b.events, b.size = append(b.events, attempted[E]{event, attempts}), b.size+size
	if len(b.events) >= fullEvents || b.size >= fullBytes {
		d.mustCommit.Store(true)
	}
}

// Throttle waits while too much is uncommitted, or the store is failing.
func (d *Dispatcher[E]) Throttle(ctx context.Context) error {
	if d.shared != nil {
		if err := d.shared.Throttle(ctx); err != nil {
			return err
		}
	}
	if d.config.Commit != nil {
		if _, full := d.config.Saved.Pending(); full {
			d.mustCommit.Store(true)
		}
	}
	if !d.mustCommit.Load() {
		return nil
	}
	_, err := d.commit(ctx, false)
	return err
}

// ThrottleIfFull waits only while too much is uncommitted.
func (d *Dispatcher[E]) ThrottleIfFull(ctx context.Context) error {
	if d.shared != nil {
		return d.shared.ThrottleIfFull(ctx)
	}
	if _, full := d.config.Saved.Pending(); !full {
		return nil
	}
	return d.Throttle(ctx)
}

// Save waits until all that has been acknowledged is in the store, if there is
// one. It ends a batch early.
func (d *Dispatcher[E]) Save(ctx context.Context) error {
	if d.config.Commit != nil {
		if _, err := d.commit(ctx, true); err != nil {
			return err
		}
	}
	if d.shared != nil {
		return d.shared.Save(ctx)
	}
	return nil
}

// Run commits until ctx ends.
func (d *Dispatcher[E]) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { d.repairLoop(ctx) })
	for _, timer := range [...]*Timer{&d.config.Timers.Handler, &d.config.Timers.Flush, &d.config.Timers.Commit} {
		wg.Go(func() { d.logStuck(ctx, timer) })
	}
	d.commitLoop(ctx)
}

func (d *Dispatcher[E]) commitLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.wake:
		case <-d.config.Saved.Changed():
		}
		if d.config.Flush == nil && backoff.Sleep(ctx, d.config.FlushEvery) != nil {
			return
		}
		for early := time.Duration(1); early > 0; {
			var err error
			if early, err = d.commit(ctx, false); err != nil || backoff.Sleep(ctx, max(early, d.pause())) != nil {
				return // Only the end of the run makes either give up.
			}
		}
	}
}

func (d *Dispatcher[E]) pause() time.Duration {
	return min(max(pauseFactor*time.Duration(d.lastSave.Load()), minPause), maxPause)
}

// commit flushes and saves all that has been acknowledged, retrying until ctx
// ends. If the batch is not due, and need not end now, it returns how early it is.
func (d *Dispatcher[E]) commit(ctx context.Context, now bool) (early time.Duration, _ error) {
	begun := d.commits.Load()
	if err := d.committing.acquire(ctx); err != nil {
		return 0, err
	}
	defer d.committing.release()
	if now && d.commits.Load() > begun && len(d.unsaved.puts)+len(d.unsaved.deletes) == 0 {
		return 0, nil // One that began meanwhile has saved it all.
	}
	if early, err := d.take(ctx, now); early > 0 || err != nil {
		return early, err
	}
	return 0, d.save(ctx)
}

// take moves what has been acknowledged, and flushed, to d.unsaved.
func (d *Dispatcher[E]) take(ctx context.Context, now bool) (early time.Duration, _ error) {
	if d.config.Flush != nil {
		if err := d.handlerLock.acquire(ctx); err != nil {
			return 0, err
		}
		defer d.handlerLock.release()
		if early := time.Until(d.batch.due); early > 0 && !now && !d.mustCommit.Load() {
			return early, nil
		}
		if err := d.flush(ctx); err != nil {
			return 0, err
		}
	}
	d.mustCommit.Store(false)
	d.commits.Add(1)
	d.unsaved.puts, d.unsaved.deletes = d.config.Saved.Take()
	return 0, nil
}

// flush holds handlerLock during its retries: no new event may overtake those
// that must come again.
func (d *Dispatcher[E]) flush(ctx context.Context) error {
	if some, _ := d.config.Saved.Pending(); !some && len(d.batch.events) == 0 {
		return nil
	}
	for attempt := 1; ; attempt++ {
		d.config.Timers.Flush.begin()
		err := d.config.Flush(d.shutdownCtx)
		d.config.Timers.Flush.end(d.config.MaxCallTime)
		if err == nil {
			for _, done := range d.batch.after {
				done()
			}
			d.batch = batch[E]{before: len(d.batch.events)}
			d.flushStatus.end()
			return nil
		}
		d.batch.failed = true
		if d.abort(err) {
			return err
		}
		if err := d.retry(ctx, d.flushStatus, fmt.Errorf("flush: %w", err), attempt); err != nil {
			return err
		}
		if err := d.redeliver(ctx); err != nil {
			return err
		}
	}
}

func (d *Dispatcher[E]) redeliver(ctx context.Context) error {
	for i := range d.batch.events {
		e := &d.batch.events[i]
		for failures := 1; ; failures++ {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			e.attempts++
			err := d.call(ctx, e.event, e.attempts)
			if err == nil {
				break
			}
			if err := d.retry(ctx, d.flushStatus, err, failures); err != nil {
				return err
			}
		}
	}
	d.batch.failed = false
	return nil
}

func (d *Dispatcher[E]) save(ctx context.Context) error {
	if len(d.unsaved.puts)+len(d.unsaved.deletes) == 0 {
		return nil
	}
	for attempt := 1; ; attempt++ {
		began := time.Now()
		d.config.Timers.Commit.begin()
		err := d.config.Commit(d.shutdownCtx, d.unsaved.puts, d.unsaved.deletes)
		d.config.Timers.Commit.end(d.config.MaxCallTime)
		if err == nil {
			d.lastSave.Store(int64(time.Since(began)))
			d.unsaved = commit{}
			d.storeStatus.end()
			return nil
		}
		if err = fmt.Errorf("save the state: %w", err); d.abort(err) {
			d.refused = err
			return err
		}
		d.mustCommit.Store(true)
		if err := d.retry(ctx, d.storeStatus, err, attempt); err != nil {
			return err
		}
	}
}

// Close makes one last attempt to flush and commit, once ctx has ended and all
// streams and Run have returned.
func (d *Dispatcher[E]) Close(ctx context.Context) error {
	if err := cmp.Or(d.refused, d.repairRefused); err != nil {
		return err
	}
	if d.late.Load() { // A receiver's calls have their own timeouts, and what they have finished must be saved.
		var cancel context.CancelFunc
		d.shutdownCtx, cancel = context.WithTimeout(context.WithoutCancel(ctx), shutdownTime)
		defer cancel()
	}
	err := d.finish(ctx)
	if unflushed := d.unflushed.Load(); unflushed != nil {
		err = cmp.Or(err, *unflushed)
	}
	if len(d.unsaved.puts)+len(d.unsaved.deletes) > 0 {
		return err // The store has just failed.
	}
	if lost := d.repair(d.shutdownCtx); !errors.Is(lost, ErrUnchecked) {
		return cmp.Or(err, lost)
	}
	return err
}

func (d *Dispatcher[E]) finish(ctx context.Context) error {
	if err := d.save(ctx); err != nil {
		return err
	}
	if d.batch.failed {
		if _, err := d.flushStatus.Current(); err != nil {
			return fmt.Errorf("%w: %w", errUnflushed, err)
		}
		return errUnflushed
	}
	if d.config.Flush != nil {
		if err := d.flush(ctx); err != nil {
			return err
		}
	}
	d.unsaved.puts, d.unsaved.deletes = d.config.Saved.Take()
	return d.save(ctx)
}

var errUnflushed = errors.New("the last events were not flushed")
