package state

import "context"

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
