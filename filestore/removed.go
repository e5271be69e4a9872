package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	bolt "go.etcd.io/bbolt"
)

// keepInPlace writes the file again if it has been removed. Commits to a file that
// has no name succeed, and are lost with the process.
func (s *Store) keepInPlace() error {
	s.inUse.RLock()
	err := s.checkPlace()
	s.inUse.RUnlock()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	s.inUse.Lock()
	defer s.inUse.Unlock()
	if err := s.checkPlace(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	removed := s.db
	err = create(s.path, func(draft *bolt.DB) error { return bolt.Compact(draft, removed, 64<<20) })
	if err == nil {
		err = s.open()
	}
	if err != nil {
		return fmt.Errorf("%s was removed, and cannot be written again: %w", s.path, err)
	}
	return removed.Close()
}

// checkPlace needs s.inUse.
func (s *Store) checkPlace() error {
	if s.file == nil {
		return nil
	}
	info, err := os.Stat(s.path)
	if err == nil && !os.SameFile(info, s.file) {
		return fmt.Errorf("%s was replaced while in use; restart to resume from that file, or remove it to go on", s.path)
	}
	return err
}
