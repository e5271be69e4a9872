package filestore

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func keysIn(t *testing.T, dir string) (keys string) {
	t.Helper()
	s := must(Open(dir))
	ok(t, s.Scan(t.Context(), "", func(key string, _ []byte) error { keys += key; return nil }))
	ok(t, s.Close())
	return keys
}

func TestRemovedFileIsWrittenAgain(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be removed")
	}
	dir := filepath.Join(t.TempDir(), "state")
	s := must(Open(dir))
	commit := func(key string) error { return s.Commit(t.Context(), map[string][]byte{key: nil}, nil) }
	ok(t, commit("a"))
	ok(t, os.RemoveAll(dir))
	ok(t, commit("b"))
	if _, err := Open(dir); !errors.Is(err, ErrInUse) {
		t.Fatalf("the new file is not locked: %v", err)
	}

	ok(t, os.RemoveAll(dir))
	ok(t, must(Open(dir)).Close())
	if err := commit("c"); err == nil || !strings.Contains(err.Error(), "was replaced") {
		t.Errorf("a commit beside another file gave %v", err)
	}

	ok(t, os.RemoveAll(dir))
	ok(t, s.Close())
	if keys := keysIn(t, dir); keys != "ab" {
		t.Errorf("got the keys %q", keys)
	}
	ok(t, os.RemoveAll(dir))
	ok(t, s.Close())
	if _, err := os.Stat(dir); err == nil {
		t.Error("a closed store has made its directory")
	}
}
