package filestore

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestWipeLeavesNoRemainsAndIsSafeToInterrupt(t *testing.T) {
	dir := t.TempDir()
	store := testkit.Value(Open(dir))
	old, want := map[string][]byte{}, map[string][]byte{}
	for i := range 60 {
		old[fmt.Sprint(i)] = bytes.Repeat([]byte("hunter2"), 1+i*i/4) // Some take several pages.
		if i%2 == 0 {
			want[fmt.Sprint(i)] = []byte("plain")
		}
	}
	deletes := slices.DeleteFunc(slices.Collect(maps.Keys(old)), func(key string) bool { return want[key] != nil })
	testkit.Must(t, errors.Join(store.Commit(t.Context(), old, nil), store.Commit(t.Context(), want, deletes)))
	before := testkit.Value(os.ReadFile(store.path))
	testkit.Must(t, errors.Join(store.Wipe(t.Context()), store.Close()))
	after := testkit.Value(os.ReadFile(store.path))
	if had, has := bytes.Contains(before, []byte("hunter2")), bytes.Contains(after, []byte("hunter2")); !had || has {
		t.Fatalf("a replaced value is in the file before: %v, and after: %v", had, has)
	}

	for cut := 0; cut <= len(after); cut += len(after) / 16 {
		testkit.Must(t, os.WriteFile(store.path, slices.Concat(after[:cut], before[cut:]), 0o600))
		reopened := testkit.Value(Open(dir))
		testkit.Equal(t, contents(t, reopened), want, fmt.Sprint("after a crash at byte ", cut))
		testkit.Must(t, reopened.Close())
	}
}
