// Package storetest holds every Store to the same contract.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch"
)

// Store is a store that can be closed.
type Store interface {
	steadywatch.Store
	io.Closer
}

// Run tests the contract. place makes an empty place for state, and returns how
// to open it, any number of times.
func Run(t *testing.T, place func(*testing.T) (open func() Store)) {
	t.Helper()
	for name, test := range map[string]func(*subject){
		"commits outlive the process":     commitsLast,
		"scan keeps to its prefix":        scanKeepsToItsPrefix,
		"keys and values are opaque":      opaque,
		"scan stops at an error":          scanStops,
		"a large commit is whole":         largeCommit,
		"a cancelled commit is all or no": cancelledCommit,
	} {
		t.Run(name, func(t *testing.T) {
			s := &subject{T: t, open: place(t)}
			s.store = s.open()
			t.Cleanup(s.close)
			test(s)
		})
	}
}

type pairs = map[string]string

type subject struct {
	*testing.T
	open  func() Store
	store Store
}

func (s *subject) close() {
	if err := s.store.Close(); err != nil {
		s.Error(err)
	}
}

func (s *subject) reopen() {
	s.close()
	s.store = s.open()
}

func (s *subject) commit(puts pairs, deletes ...string) {
	s.Helper()
	values := map[string][]byte{}
	for k, v := range puts {
		values[k] = []byte(v)
	}
	if err := s.store.Commit(s.Context(), values, deletes); err != nil {
		s.Fatal(err)
	}
}

func (s *subject) scan(prefix string) pairs {
	s.Helper()
	got := pairs{}
	err := s.store.Scan(s.Context(), prefix, func(key string, value []byte) error {
		if _, twice := got[key]; twice {
			return fmt.Errorf("%q came twice", key)
		}
		got[key] = string(value)
		return nil
	})
	if err != nil {
		s.Fatal(err)
	}
	return got
}

func (s *subject) expect(prefix string, want pairs) {
	s.Helper()
	if got := s.scan(prefix); !maps.Equal(got, want) {
		s.Fatalf("scan %q (-want +got):\n%.2000s", prefix, cmp.Diff(want, got))
	}
}

func commitsLast(s *subject) {
	s.expect("", nil)
	s.commit(pairs{"a": "1", "b": "1", "c": "1"})
	s.commit(pairs{"a": "2"}, "b", "never there")
	s.commit(nil)
	s.expect("", pairs{"a": "2", "c": "1"})
	s.reopen()
	s.expect("", pairs{"a": "2", "c": "1"})
	s.commit(pairs{"b": "3"}, "a", "c")
	s.reopen()
	s.expect("", pairs{"b": "3"})
}

func scanKeepsToItsPrefix(s *subject) {
	s.commit(pairs{"o/a": "1", "o/a/x": "2", "o/ab/x": "3", "p": "4"})
	s.expect("o/a/", pairs{"o/a/x": "2"})
	s.expect("o/a", pairs{"o/a": "1", "o/a/x": "2", "o/ab/x": "3"})
	s.expect("q", nil)
}

func opaque(s *subject) {
	odd := pairs{"a.*.>": "", "a b\n\x00\xff": "\x00\xff", "żółw/../": "x", strings.Repeat("k", 1000): strings.Repeat("v", 3<<20)}
	s.commit(odd)
	s.reopen()
	s.expect("", odd)
	s.commit(pairs{"a.*.>": "now"}, "żółw/../")
	s.reopen()
	s.expect("a.", pairs{"a.*.>": "now"})
}

func scanStops(s *subject) {
	s.commit(pairs{"a": "1", "b": "2"})
	enough, calls := errors.New("enough"), 0
	err := s.store.Scan(s.Context(), "", func(string, []byte) error { calls++; return enough })
	if !errors.Is(err, enough) || calls != 1 {
		s.Errorf("got %v after %d calls", err, calls)
	}
}

func largeCommit(s *subject) {
	all := pairs{}
	for i := range 20_000 {
		all[fmt.Sprint("object/", i)] = fmt.Sprintf("%0100d", i)
	}
	s.commit(all)
	s.reopen()
	s.expect("", all)
}

func cancelledCommit(s *subject) {
	s.commit(pairs{"a": "1"})
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	if s.store.Commit(ctx, map[string][]byte{"b": []byte("2")}, []string{"a"}) == nil {
		s.Fatal("a commit ignored its context")
	}
	if got := s.scan(""); len(got) != 1 {
		s.Fatalf("half a commit was applied: %v", got)
	}
	s.commit(pairs{"b": "2"}, "a")
	s.reopen()
	s.expect("", pairs{"b": "2"})
}
