package nats

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
)

// Wipe writes a snapshot and destroys the log before it, which has the values
// that were replaced or deleted.
func (s *Store) Wipe(ctx context.Context) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.needsSnapshot, s.needsErase = true, true
	err := s.commit(ctx, nil)
	if err == nil && s.needsPurge {
		err = s.commit(ctx, nil) // It begins with the purge, and reports its failure.
	}
	if err != nil {
		return s.explain(err)
	}
	return nil
}

// erase has the server overwrite the messages before first, since a purge leaves
// their bytes in its files. The stream or the user's permissions may forbid it.
func (s *Store) erase(ctx context.Context, stream jetstream.Stream) {
	if !s.needsErase {
		return
	}
	s.needsErase = false
	for sequence := stream.CachedInfo().State.FirstSeq; sequence < s.first; sequence++ {
		ctx, cancel := withTimeout(ctx)
		err := stream.SecureDeleteMsg(ctx, sequence)
		cancel()
		if err != nil {
			s.log.Warn("cannot overwrite old commits; purging them", "error", err)
			return
		}
	}
}
