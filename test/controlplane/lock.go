package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

// lockServer waits until no other package of the same go test command has a server,
// and keeps the lock until the process ends. Two at once would disturb the tests of
// time, but go test can build the next while one runs.
var lockServer = sync.OnceValues(func() (keep func(), _ error) {
	if !testing.Testing() {
		return nil, nil
	}
	// Each package's binary is in a folder of its own, under one for the command.
	return lock(context.Background(), filepath.Dir(filepath.Dir(os.Args[0])))
})

// lock excludes other processes, and other goroutines, that lock the same folder.
// The kernel lets go when the holder dies, so a lock is never stale.
func lock(ctx context.Context, dir string) (unlock func(), err error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	err = poll(ctx, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		unlock()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return unlock, nil
}
