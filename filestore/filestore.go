// Package filestore keeps a watcher's state in one file, on bbolt.
//
//	store, err := filestore.Open("./state")
//	if err != nil {
//		return err
//	}
//	defer store.Close()
//
// One process at a time may have a directory open, and one watcher at a time may
// use the store.
package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Open wraps one of these if it refuses a file, which it then leaves as it was.
var (
	ErrInUse   = errors.New("in use by another process")
	ErrDamaged = errors.New("damaged")
)

const (
	fileName = "state.db"

	// lockWait is long enough for an earlier process that was just killed to be gone.
	lockWait = time.Second

	// growth is how much the file grows beyond what a commit needs.
	growth = 64 << 10
)

// mapSize is how much address space is mapped at first. Whenever bbolt must double
// that, it copies all of the commit. On Windows, the file would grow to this size.
func mapSize() int {
	if runtime.GOOS == "windows" {
		return 0
	}
	return 256 << 20
}

// Store is a steadywatch.Store in a directory. It is safe for concurrent use.
type Store struct {
	path string

	// Scans and commits share inUse. Whoever wipes pages that a scan may still be
	// reading, or changes the file, locks it exclusively.
	inUse sync.RWMutex
	db    *bolt.DB
	file  fs.FileInfo // db's; nil once closed
}

// Open opens the store in dir, and creates either if it is missing, for the user
// alone. It reads the whole file to check that it is intact.
func Open(dir string) (*Store, error) {
	if dir == "" {
		return nil, errors.New("no directory was named for the state")
	}
	path, err := filepath.Abs(filepath.Join(dir, fileName))
	s := &Store{path: path}
	if err == nil {
		err = s.open()
	}
	switch {
	case err == nil:
		return s, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("the state in %s is %w; stop that one, or give this one a directory of its own", dir, ErrInUse)
	case errors.Is(err, ErrDamaged):
		return nil, fmt.Errorf("the state in %s is %w; restore it from a backup, or remove it to start with no state", filepath.Join(dir, fileName), err)
	}
	return nil, fmt.Errorf("open the state in %s: %w", dir, err)
}

func (s *Store) open() error {
	if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) {
		if err := create(s.path, func(draft *bolt.DB) error { return draft.Update(initialize) }); err != nil {
			return err
		}
	}
	if err := verify(s.path); err != nil {
		return err
	}
	db, err := bolt.Open(s.path, 0o600, &bolt.Options{Timeout: lockWait, FreelistType: bolt.FreelistMapType, InitialMmapSize: mapSize(), NoStatistics: true})
	if err != nil {
		return err
	}
	db.AllocSize = growth
	file, err := os.Stat(s.path)
	if err != nil {
		return errors.Join(err, db.Close())
	}
	s.db, s.file = db, file
	return nil
}

// create makes the file under another name, so that a crash or a full disk never
// leaves one that looks damaged.
func create(path string, fill func(*bolt.DB) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, fileName+".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := draft.Close(); err != nil {
		return err
	}
	db, err := bolt.Open(draft.Name(), 0o600, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(db), db.Close()); err != nil {
		return err
	}

	// Unlike a rename, a link cannot replace what another process has just made.
	// But not every file system has links.
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		if err := os.Rename(draft.Name(), path); err != nil {
			return err
		}
	}
	if d, err := os.Open(dir); err == nil {
		_, _ = d.Sync(), d.Close() // Not every system can sync a directory.
	}
	return nil
}

// Close releases the file. All that Commit accepted is already on disk. Both write
// the file again if it has been removed.
func (s *Store) Close() error {
	err := s.keepInPlace()
	s.inUse.Lock()
	defer s.inUse.Unlock()
	s.file = nil
	return errors.Join(err, s.db.Close())
}

// Scan calls fn, in order, for every key that starts with prefix. The value is
// valid only during the call, and fn must not call the store.
func (s *Store) Scan(ctx context.Context, prefix string, fn func(key string, value []byte) error) error {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	return s.db.View(func(tx *bolt.Tx) error {
		start := []byte(prefix)
		c := tx.Bucket(dataBucket).Cursor()
		for k, v := c.Seek(start); k != nil && bytes.HasPrefix(k, start) && ctx.Err() == nil; k, v = c.Next() {
			if err := fn(string(k), v); err != nil {
				return err
			}
		}
		return context.Cause(ctx)
	})
}

// Commit applies all of puts and deletes or none, and syncs the file. After a
// failure, such as a full disk, the file is as before and Commit can be called
// again. Keys are 1 to 32,768 bytes long.
func (s *Store) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.keepInPlace(); err != nil {
		return err
	}
	changed := sortedChanges(puts, deletes)
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	return s.db.Update(func(tx *bolt.Tx) error {
		data, sum := tx.Bucket(dataBucket), readChecksum(tx)
		data.FillPercent = 0.8 // Lists come in order, and would leave every page half empty.
		sum.removeStored(data, changed)
		for _, c := range changed {
			if err := c.apply(data, &sum); err != nil {
				return fmt.Errorf("change %.100q: %w", c.key, err)
			}
		}
		return sum.write(tx)
	})
}
