package filestore

import (
	"bytes"
	"context"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
)

// Wipe overwrites the pages that are not in use, where values that were replaced
// or deleted would otherwise stay. It touches no page of the last commit, so a
// crash does no harm.
func (s *Store) Wipe(ctx context.Context) (err error) {
	if err := s.keepInPlace(); err != nil {
		return err
	}
	s.inUse.Lock()
	defer s.inUse.Unlock()
	tx, err := s.db.Begin(true) // No commit may take a page meanwhile.
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tx.Rollback()) }()
	file, err := os.OpenFile(s.db.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	return wipe(ctx, tx, file)
}

func wipe(ctx context.Context, tx *bolt.Tx, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size := int64(tx.DB().Info().PageSize)
	content, zeros := make([]byte, size), make([]byte, size)
	for id := range info.Size() / size {
		page, err := tx.Page(int(id))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		// Past the last page there may be those of a commit that failed.
		if page != nil && page.Type != "free" {
			continue
		}
		_, err = file.ReadAt(content, id*size)
		if err == nil && !bytes.Equal(content, zeros) { // A hole stays one.
			_, err = file.WriteAt(zeros, id*size)
		}
		if err != nil {
			return err
		}
	}
	return file.Sync()
}
