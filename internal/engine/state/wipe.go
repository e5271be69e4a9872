package state

import "context"

// wipe commits the new records, wipes the store, and then commits what done records.
func (b *Saved) wipe(ctx context.Context, save func(context.Context) error, done func()) error {
	if err := save(ctx); err != nil {
		return err
	}
	b.wipePending.Store(true)
	done()
	return save(ctx)
}

// BeforeCommit wipes the store if that is pending. If it fails, so must the commit.
func (b *Saved) BeforeCommit(ctx context.Context) error {
	if !b.wipePending.Load() {
		return nil
	}
	err := Wipe(ctx, b.store)
	b.wipePending.Store(err != nil)
	return err
}

// A Wiper is a store that can destroy the old copies of replaced and deleted values.
type Wiper interface {
	Wipe(ctx context.Context) error
}

// Wipe wipes a store that is a [Wiper].
func Wipe(ctx context.Context, store Scanner) error {
	if wiper, ok := store.(Wiper); ok {
		return wiper.Wipe(ctx)
	}
	return nil
}
