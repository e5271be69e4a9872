package steadywatch

import (
	"context"
	"errors"

	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/engine/state"
)

// Store saves state between runs, as opaque keys and values. Package filestore
// has one on a local file. A Watcher never calls Commit concurrently, but it may
// call Scan at any time. Whatever an object is named, a key is at most 700 bytes
// of UTF-8 with no control characters.
//
// A store that can lose what it has saved, and has a copy, may also have the method
// Repair(context.Context) error, which saves it again if necessary. That is called every
// two seconds, even during a Commit, and at the end of Run. While it fails no stream
// is live, and [ErrSuperseded] ends Run.
//
// A Store never gets a Secret's values, but an earlier release may have saved them.
// A store that keeps old copies of replaced values should have the method
// Wipe(context.Context) error, which destroys them. That is called between two
// commits, once the values have been replaced, until it succeeds. It is also called once
// kept objects have been removed, or have lost fields.
type Store interface {
	// Scan calls fn for every key that starts with prefix, in any order, and
	// stops at the first error. The value is valid only during the call.
	Scan(ctx context.Context, prefix string, fn func(key string, value []byte) error) error

	// Commit durably applies all of puts and deletes, or none of them. No key is
	// in both. It fails with [ErrSuperseded] once another writer has taken over,
	// which ends Run. After any other error it is called again with the same
	// arguments.
	Commit(ctx context.Context, puts map[string][]byte, deletes []string) error
}

// ErrSuperseded says that another writer has taken over a [Store].
var ErrSuperseded = errors.New("another writer has taken over the state")

// commitTo makes a lost store end the run, where other failures are retried.
func commitTo(store Store, saved *state.Saved) func(context.Context, map[string][]byte, []string) error {
	if store == nil {
		return nil
	}
	return func(ctx context.Context, puts map[string][]byte, deletes []string) error {
		if err := saved.BeforeCommit(ctx); err != nil {
			return abortIfSuperseded(err)
		}
		return abortIfSuperseded(store.Commit(ctx, puts, deletes))
	}
}

func repairOf(store Store) func(context.Context) error {
	repairer, ok := store.(dispatch.Repairer)
	if !ok {
		return nil
	}
	return func(ctx context.Context) error { return abortIfSuperseded(repairer.Repair(ctx)) }
}

func abortIfSuperseded(err error) error {
	if errors.Is(err, ErrSuperseded) {
		return Abort(err)
	}
	return err
}
