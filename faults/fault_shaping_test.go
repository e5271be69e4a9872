package faults_test

import (
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestShortTimeoutHasTheServerEndAWatch(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		b.Inject(faults.ShortTimeout(3 * time.Second))
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "end @3s")
		testkit.Equal(b.t, b.last().EndedBy, faults.ByServer)
	})
}

func TestPartialEventNeedsNoChange(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		b.Inject(faults.PartialEvent())
		b.Inject(faults.CleanClose())
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "undecodable @0s")
	})
}

func TestEmptyPageComesBeforeTheWholeList(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		b.Inject(faults.EmptyPage())
		testkit.Equal(b.t, b.list("limit=5"), "0 items at 2")
		testkit.Equal(b.t, b.list("limit=5&continue=faults-first-page"), "2 items at 2")
		testkit.Equal(b.t, b.list(""), "2 items at 2")
	})
}
