package filestore

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestRemovedFileIsWrittenAgain(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be removed")
	}
	dir := filepath.Join(t.TempDir(), "state")
	s := testkit.Value(Open(dir))
	commit := func(key string) error { return s.Commit(t.Context(), map[string][]byte{key: nil}, nil) }
	testkit.Must(t, commit("a"))
	testkit.Must(t, os.RemoveAll(dir))
	testkit.Must(t, commit("b"))
	if _, err := Open(dir); !errors.Is(err, ErrInUse) {
		t.Fatalf("the new file is not locked: %v", err)
	}

	testkit.Must(t, os.RemoveAll(dir))
	testkit.Must(t, testkit.Value(Open(dir)).Close())
	if err := commit("c"); err == nil || !strings.Contains(err.Error(), "was replaced") {
		t.Errorf("a commit beside another file gave %v", err)
	}

	testkit.Must(t, os.RemoveAll(dir))
	testkit.Must(t, s.Close())
	reopened := testkit.Value(Open(dir))
	testkit.Equal(t, contents(t, reopened), map[string][]byte{"a": {}, "b": {}})
	testkit.Must(t, reopened.Close())
	testkit.Must(t, os.RemoveAll(dir))
	testkit.Must(t, s.Close())
	if _, err := os.Stat(dir); err == nil {
		t.Error("a closed store has made its directory")
	}
}
