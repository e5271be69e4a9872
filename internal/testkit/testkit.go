// Package testkit holds the small helpers that tests of every package use.
package testkit

import (
	"context"
	"os"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// TB is what testing.TB and rapid.T have in common.
type TB interface {
	Helper()
	Cleanup(func())
	Context() context.Context
	Error(args ...any)
	Fatal(args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

// Must ends the test on an error.
func Must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Value returns the result of a call that is not expected to fail, or panics.
func Value[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

// Equal fails the test if the values differ. what may name them.
func Equal[V any](t TB, got, want V, what ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", strings.Join(what, " "), diff)
	}
}

// Mentions fails the test unless the error has all the words, in any case.
func Mentions(t TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(word)) {
			t.Errorf("the error does not mention %q: %v", word, err)
		}
	}
}

// Read returns the text of a file.
func Read(t TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}
