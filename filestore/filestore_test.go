package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/steadywatch/steadywatch/internal/testkit/storetest"
)

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() storetest.Store {
		t.Helper()
		dir := t.TempDir()
		return func() storetest.Store { return must(Open(dir)) }
	})
}

func objects(n int) map[string][]byte {
	puts := map[string][]byte{}
	for i := range n {
		puts[fmt.Sprintf("object/pods/shop/orders-%07d", i)] = fmt.Appendf(nil, "%060d", i)
	}
	return puts
}

func contents(t *testing.T, s *Store) map[string][]byte {
	t.Helper()
	all := map[string][]byte{}
	ok(t, s.Scan(t.Context(), "", func(k string, v []byte) error { all[k] = bytes.Clone(v); return nil }))
	return all
}

func TestFilesAreForTheUserAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "state")
	ok(t, must(Open(dir)).Close())
	if entries := must(os.ReadDir(dir)); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
	dirMode, fileMode := must(os.Stat(dir)).Mode().Perm(), must(os.Stat(filepath.Join(dir, fileName))).Mode().Perm()
	if runtime.GOOS != "windows" && (dirMode != 0o700 || fileMode != 0o600) {
		t.Errorf("modes are %o and %o", dirMode, fileMode)
	}
}

func TestASecondOpenIsRefusedUntilTheFirstCloses(t *testing.T) {
	dir := t.TempDir()
	first := must(Open(dir))
	if _, err := Open(dir); !errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v", err)
	}
	ok(t, first.Close())
	ok(t, must(Open(dir)).Close())
}

func TestANewerLayoutIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := must(Open(dir))
	ok(t, s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(headerBucket).Put(layoutKey, number(layout+1)) }))
	ok(t, s.Close())
	if _, err := Open(dir); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

// Damage may miss everything that is in use. It must never change what is read.
func TestDamageIsRefusedAndLeftAsItIs(t *testing.T) {
	dir, want := t.TempDir(), objects(1000)
	path := filepath.Join(dir, fileName)
	s := must(Open(dir))
	ok(t, s.Commit(t.Context(), want, nil))
	// bbolt takes a bad header for a torn commit, and uses the one before.
	ok(t, s.Commit(t.Context(), nil, nil))
	var used int
	ok(t, s.db.View(func(tx *bolt.Tx) error { used = int(tx.Size()); return nil }))
	ok(t, s.Close())
	intact := must(os.ReadFile(path))[:used]

	files := [][]byte{{}, []byte("not a database"), bytes.Repeat([]byte("text\n"), 10_000), intact[:100], intact[:used/2], intact[:used-1]}
	certain := len(files)
	random, page := rand.New(rand.NewPCG(1, 2)), os.Getpagesize()
	for at := 0; at < used; at += page {
		file := bytes.Clone(intact)
		file[at+15] ^= 0x40 // the length of the page
		files = append(files, file)
	}
	for i := range 150 {
		file := bytes.Clone(intact)
		switch at := random.IntN(used/page) * page; i % 3 {
		case 0:
			file[at+random.IntN(page)] ^= 1 << random.IntN(8)
		case 1:
			file[at+random.IntN(48)] ^= 1 << random.IntN(8) // a page's header and first elements
		case 2:
			clear(file[at : at+page])
		}
		files = append(files, file)
	}

	refused := 0
	for i, file := range files {
		ok(t, os.WriteFile(path, file, 0o600))
		s, err := Open(dir)
		switch {
		case errors.Is(err, ErrDamaged):
			if refused++; !bytes.Equal(must(os.ReadFile(path)), file) {
				t.Fatalf("file %d was changed", i)
			}
		case err != nil || i < certain:
			t.Fatalf("file %d: got %v", i, err)
		default:
			if !maps.EqualFunc(contents(t, s), want, bytes.Equal) {
				t.Fatalf("file %d opened with other contents", i)
			}
			ok(t, s.Close())
		}
	}
	if refused < len(files)/2 {
		t.Errorf("only %d of %d files were refused", refused, len(files))
	}
}

func TestAFullDiskLosesNothing(t *testing.T) {
	dir := t.TempDir()
	s := must(Open(dir))
	ok(t, s.Commit(t.Context(), objects(10), nil))
	s.db.MaxSize = int(must(os.Stat(s.db.Path())).Size())
	if s.Commit(t.Context(), objects(20_000), nil) == nil {
		t.Fatal("the commit fitted")
	}
	if got := contents(t, s); !maps.EqualFunc(got, objects(10), bytes.Equal) {
		t.Fatalf("%d keys after the failure", len(got))
	}
	s.db.MaxSize = 0
	ok(t, s.Commit(t.Context(), objects(20_000), nil))
	ok(t, s.Close())
	s = must(Open(dir))
	if got := contents(t, s); !maps.EqualFunc(got, objects(20_000), bytes.Equal) {
		t.Errorf("%d keys after the retry", len(got))
	}
	ok(t, s.Close())
}

// The command tells a signal from a failure by the cause.
func TestACancelledScanGivesTheCause(t *testing.T) {
	s, signal := must(Open(t.TempDir())), errors.New("a signal")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(signal)
	if err := s.Scan(ctx, "", nil); !errors.Is(err, signal) {
		t.Errorf("got %v", err)
	}
	ok(t, s.Close())
}
