// Package load is what the benchmark's processes agree on: which objects exist,
// how they change, and how a client's answer is checked.
package load

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

// IsPodIP checks a value from deep in the body of a Pod or a Widget.
func IsPodIP(text string) bool { return strings.HasPrefix(text, sample.IPPrefix) }

// Base is the version before the first. All versions have nine digits, so
// one can be written over another.
const Base = 100_000_000

// History is a run of changes. The first Objects create the objects, and each
// later one modifies one of them.
type History struct{ Objects int }

// stride is a prime that scatters the changes over the objects.
const stride = 7919

// Object returns the object of the nth change, counted from 1.
func (h History) Object(n int) int { return (n - 1) % h.Objects * stride % h.Objects }

// Changed reports whether the nth change leaves its object in its changed form.
// Each goes back and forth between the two that [sample.Kind] makes.
func (h History) Changed(n int) bool { return (n-1)/h.Objects%2 == 1 }

const namePrefix = "orders-6d8f7c9b54-"

// Name returns an object's name.
func Name(object int) string { return fmt.Sprintf("%s%07d", namePrefix, object) }

// FindName returns the first name in a line, or "".
func FindName(line []byte) string {
	if _, digits, _ := bytes.Cut(line, []byte(namePrefix)); len(digits) >= 7 {
		return namePrefix + string(digits[:7])
	}
	return ""
}

// Totals is what a client has been given. Order does not count.
type Totals struct {
	Events int
	Sum    uint64
	Wrong  int // bodies that were not as sent
}

// Add counts one change.
func (t *Totals) Add(name, version string, bodyIsRight bool) {
	t.Events++
	t.Sum += xxhash.Sum64String(name) * (xxhash.Sum64String(version) | 1)
	if !bodyIsRight {
		t.Wrong++
	}
}

// Order is a line from the driver to the replay server.
type Order struct {
	Resource string // first begin a new history of this
	Objects  int    // with this many
	Changes  int    // make this many more
	Spacing  int    // microseconds apart; zero for a backlog
	Expire   bool   // forget the history
}

// Receipt answers an Order, once it is carried out.
type Receipt struct {
	URL     string
	CA      []byte
	Written []int64 // when each spaced change was made, in Unix nanoseconds
}

// Ask is a line from the driver to a client.
type Ask struct {
	Events, Lists int  // answer once it has seen this many
	Times         int  // note when the next so many events reach the handler
	Heap          bool // collect garbage, and say what is left
}

// Answer is a client's reply.
type Answer struct {
	Totals
	Allocations, Heap uint64
	Times             []int64
}
