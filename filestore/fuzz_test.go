package filestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func intactFile(tb testing.TB, want map[string][]byte) []byte {
	tb.Helper()
	s := testkit.Value(Open(tb.TempDir()))
	var used int64
	// bbolt takes a bad header for a torn commit, and uses the one before.
	testkit.Must(tb, errors.Join(s.Commit(tb.Context(), want, nil), s.Commit(tb.Context(), nil, nil),
		s.db.View(func(tx *bolt.Tx) error { used = tx.Size(); return nil }), s.Close()))
	return testkit.Value(os.ReadFile(s.path))[:used]
}

// FuzzDamage takes four bytes for each change: a page, a place in it, and a value.
// The file is refused, or else holds what was written and can be written to.
func FuzzDamage(f *testing.F) {
	states := map[bool]map[string][]byte{false: objects(100), true: objects(1)}
	files, pageSize := map[bool][]byte{false: intactFile(f, states[false]), true: intactFile(f, states[true])}, os.Getpagesize()
	f.Add([]byte{}, false)
	for page := range byte(len(files[false]) / pageSize) {
		f.Add([]byte{page, 24, 0, page}, false) // A branch becomes its own first child.
	}
	// A small bucket lies inside its parent's page, after its name. Zeroed, it is
	// such a branch too.
	var wipe []byte
	for at := range files[true] {
		for i := 0; i < 48 && bytes.HasPrefix(files[true][at:], dataBucket); i++ {
			place := at + len(dataBucket) + i
			wipe = append(binary.LittleEndian.AppendUint16(append(wipe, byte(place/pageSize)), uint16(place%pageSize)), 0)
		}
	}
	f.Add(wipe, true)
	f.Fuzz(func(t *testing.T, changes []byte, small bool) {
		intact, want := files[small], states[small]
		file := bytes.Clone(intact)
		for ; len(changes) >= 4; changes = changes[4:] {
			file[(int(changes[0])*pageSize+int(binary.LittleEndian.Uint16(changes[1:]))%pageSize)%len(file)] = changes[3]
		}
		dir := t.TempDir()
		path := filepath.Join(dir, fileName)
		testkit.Must(t, os.WriteFile(path, file, 0o600))
		s, err := Open(dir)
		if err != nil {
			refused := errors.Is(err, ErrDamaged) || strings.Contains(err.Error(), "upgrade")
			if !refused || bytes.Equal(file, intact) || !bytes.Equal(testkit.Value(os.ReadFile(path)), file) {
				t.Fatalf("a wrong refusal, or one that changed the file: %v", err)
			}
			return
		}
		defer s.Close()
		s.db.NoSync = true
		testkit.Must(t, s.Commit(t.Context(), objects(1), nil))
		if !maps.EqualFunc(contents(t, s), want, bytes.Equal) {
			t.Fatal("it opened with other contents")
		}
	})
}
