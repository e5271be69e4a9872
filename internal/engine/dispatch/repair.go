package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const repairEvery = 2 * time.Second

// A Repairer is a store that can notice the loss of what it has saved, and save it again.
type Repairer interface {
	Repair(ctx context.Context) error
}

// ErrUnchecked marks a failure of Repair to look at a state that is not known to have
// lost anything. All commits are still valid, so it does not fail a run that ends.
var ErrUnchecked = errors.New("no loss is known")

// repairLoop runs concurrently with commits, because those wait for as long as
// Flush fails.
func (d *Dispatcher[E]) repairLoop(ctx context.Context) {
	for failures := 0; d.config.Repair != nil && backoff.Sleep(ctx, repairEvery) == nil; {
		switch err := d.repair(ctx); {
		case ctx.Err() != nil:
			return
		case d.abort(err):
			d.repairRefused = err
			return
		case err != nil:
			failures++
			d.repairStatus.fail(err, failures, repairEvery)
		default:
			failures = 0
			d.repairStatus.end()
		}
	}
}

func (d *Dispatcher[E]) repair(ctx context.Context) error {
	if d.config.Repair == nil {
		return nil
	}
	if err := d.config.Repair(ctx); err != nil {
		return fmt.Errorf("check the saved state: %w", err)
	}
	return nil
}
