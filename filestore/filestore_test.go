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

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() storetest.Store {
		t.Helper()
		dir := t.TempDir()
		return func() storetest.Store { return testkit.Value(Open(dir)) }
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
	testkit.Must(t, s.Scan(t.Context(), "", func(k string, v []byte) error { all[k] = bytes.Clone(v); return nil }))
	return all
}

func TestFilesAreForTheUserAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "state")
	testkit.Must(t, testkit.Value(Open(dir)).Close())
	if entries := testkit.Value(os.ReadDir(dir)); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
	dirMode, fileMode := testkit.Value(os.Stat(dir)).Mode().Perm(), testkit.Value(os.Stat(filepath.Join(dir, fileName))).Mode().Perm()
	if runtime.GOOS != "windows" && (dirMode != 0o700 || fileMode != 0o600) {
		t.Errorf("modes are %o and %o", dirMode, fileMode)
	}
}

func TestASecondOpenIsRefusedUntilTheFirstCloses(t *testing.T) {
	dir := t.TempDir()
	first := testkit.Value(Open(dir))
	if _, err := Open(dir); !errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v", err)
	}
	testkit.Must(t, first.Close())
	testkit.Must(t, testkit.Value(Open(dir)).Close())
}

func TestANewerLayoutIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := testkit.Value(Open(dir))
	testkit.Must(t, s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(headerBucket).Put(layoutKey, number(layout+1)) }))
	testkit.Must(t, s.Close())
	if _, err := Open(dir); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

// Damage may miss everything that is in use. It must never change what is read.
func TestDamageIsRefusedAndLeftAsItIs(t *testing.T) {
	dir, want := t.TempDir(), objects(1000)
	path, intact := filepath.Join(dir, fileName), intactFile(t, want)
	used := len(intact)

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
		testkit.Must(t, os.WriteFile(path, file, 0o600))
		s, err := Open(dir)
		switch {
		case errors.Is(err, ErrDamaged):
			if refused++; !bytes.Equal(testkit.Value(os.ReadFile(path)), file) {
				t.Fatalf("file %d was changed", i)
			}
		case err != nil || i < certain:
			t.Fatalf("file %d: got %v", i, err)
		default:
			if !maps.EqualFunc(contents(t, s), want, bytes.Equal) {
				t.Fatalf("file %d opened with other contents", i)
			}
			testkit.Must(t, s.Close())
		}
	}
	if refused < len(files)/2 {
		t.Errorf("only %d of %d files were refused", refused, len(files))
	}
}

// Open checks the sum, which each commit has had to update for keys that are near and far apart.
func TestTheChecksumFollowsDenseAndSparseCommits(t *testing.T) {
	dir, want, random := t.TempDir(), map[string][]byte{}, rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 2000, 3, 30, 300, 3000, 1} {
		puts, deletes := map[string][]byte{}, []string{}
		for range count {
			key := fmt.Sprint("object/", random.IntN(3000))
			puts[key] = bytes.Repeat([]byte{byte(count)}, random.IntN(100))
			deletes = append(deletes, fmt.Sprint("object/", random.IntN(3000))) // Some are absent, or come twice.
		}
		for _, key := range deletes {
			delete(want, key)
		}
		maps.Copy(want, puts)
		s := testkit.Value(Open(dir))
		testkit.Must(t, errors.Join(s.Commit(t.Context(), puts, deletes), s.Close()))
		s = testkit.Value(Open(dir))
		if got := contents(t, s); !maps.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("after %d changes: %d keys, want %d", count, len(got), len(want))
		}
		testkit.Must(t, s.Close())
	}
}

func TestAFullDiskLosesNothing(t *testing.T) {
	dir := t.TempDir()
	s := testkit.Value(Open(dir))
	testkit.Must(t, s.Commit(t.Context(), objects(10), nil))
	s.db.MaxSize = int(testkit.Value(os.Stat(s.db.Path())).Size())
	if s.Commit(t.Context(), objects(20_000), nil) == nil {
		t.Fatal("the commit fitted")
	}
	if got := contents(t, s); !maps.EqualFunc(got, objects(10), bytes.Equal) {
		t.Fatalf("%d keys after the failure", len(got))
	}
	s.db.MaxSize = 0
	testkit.Must(t, s.Commit(t.Context(), objects(20_000), nil))
	testkit.Must(t, s.Close())
	s = testkit.Value(Open(dir))
	if got := contents(t, s); !maps.EqualFunc(got, objects(20_000), bytes.Equal) {
		t.Errorf("%d keys after the retry", len(got))
	}
	testkit.Must(t, s.Close())
}

// The command tells a signal from a failure by the cause.
func TestACancelledScanGivesTheCause(t *testing.T) {
	s, signal := testkit.Value(Open(t.TempDir())), errors.New("a signal")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(signal)
	if err := s.Scan(ctx, "", nil); !errors.Is(err, signal) {
		t.Errorf("got %v", err)
	}
	testkit.Must(t, s.Close())
}
