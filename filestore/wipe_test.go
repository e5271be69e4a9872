package filestore_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch/filestore"
)

func TestWipeLeavesNoRemainsAndIsSafeToInterrupt(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "state.db")
	store, err := filestore.Open(dir)
	must(err)
	old, want := map[string][]byte{}, map[string][]byte{}
	for i := range 60 {
		old[fmt.Sprint(i)] = bytes.Repeat([]byte("hunter2"), 1+i*i/4) // Some take several pages.
		if i%2 == 0 {
			want[fmt.Sprint(i)] = []byte("plain")
		}
	}
	deletes := slices.DeleteFunc(slices.Collect(maps.Keys(old)), func(key string) bool { return want[key] != nil })
	must(errors.Join(store.Commit(t.Context(), old, nil), store.Commit(t.Context(), want, deletes)))
	before, err := os.ReadFile(path)
	must(err)
	must(errors.Join(store.Wipe(t.Context()), store.Close()))
	after, err := os.ReadFile(path)
	must(err)
	if had, has := bytes.Contains(before, []byte("hunter2")), bytes.Contains(after, []byte("hunter2")); !had || has {
		t.Fatalf("a replaced value is in the file before: %v, and after: %v", had, has)
	}

	for cut := 0; cut <= len(after); cut += len(after) / 16 {
		must(os.WriteFile(path, slices.Concat(after[:cut], before[cut:]), 0o600))
		store, err := filestore.Open(dir)
		must(err)
		got := map[string][]byte{}
		must(store.Scan(t.Context(), "", func(key string, value []byte) error {
			got[key] = bytes.Clone(value)
			return nil
		}))
		must(store.Close())
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("after a crash at byte %d (-want +got):\n%s", cut, diff)
		}
	}
}
