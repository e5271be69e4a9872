//go:build unix

package sink

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// limitFiles lets no file grow past size until lift is called.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	t.Helper()
	var limit syscall.Rlimit
	testkit.Must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: limit.Max}))
	return func() { testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }
}

// The limit is the whole process's, so it must leave room for the test's own log.
const room = 4 << 20

func TestAFullDiskLeavesNoHalfLine(t *testing.T) {
	for _, mode := range []int{os.O_APPEND, os.O_TRUNC} {
		path := filepath.Join(t.TempDir(), "out")
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o600)
		testkit.Must(t, err)
		defer file.Close()
		f := &LineFile{File: file}
		_, err = f.Write([]byte("first\n"))
		testkit.Must(t, err)

		lift := limitFiles(t, room)
		n, err := f.Write([]byte(strings.Repeat("x", room) + "\n"))
		lift()
		fails(t, err, "too large")
		testkit.Equal(t, n, 0)
		_, err = f.Write([]byte("second\n"))
		testkit.Must(t, err)
		testkit.Equal(t, testkit.Read(t, path) == "first\nsecond\n", true)
	}
}

func TestAFullDiskLeavesNoHalfDeadLetter(t *testing.T) {
	s, path := withDeadLetter(t, refusing{}, 1)
	testkit.Must(t, s.Deliver(t.Context(), event("a")))
	lift := limitFiles(t, room)
	err := s.Deliver(t.Context(), event(strings.Repeat("x", room)))
	lift()
	fails(t, err, "cannot be set aside")
	testkit.Must(t, s.Deliver(t.Context(), event("b")))
	testkit.Equal(t, letters(t, testkit.Read(t, path)), "id-a:no id-b:no")
}
