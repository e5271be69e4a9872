// Package load is what the benchmark's processes agree on: which objects exist,
// how they change, and how a client's answer is checked.
package load

import (
	"fmt"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// What every object has, deep in its body and in its metadata.
const (
	Namespace = "shop"
	PodIP     = "10.244.7.53"
	HashLabel = "6d8f7c9b54"
)

// Base is the version before the first. All versions have nine digits, so all
// objects have the same size.
const Base = 100_000_000

// History is a run of changes. The first Objects create the objects, and each
// later one modifies one of them.
type History struct{ Objects int }

// stride is a prime that scatters the changes over the objects.
const stride = 7919

// Object returns the object of the nth change, counted from 1.
func (h History) Object(n int) int { return (n - 1) % h.Objects * stride % h.Objects }

// Name returns an object's name.
func Name(object int) string { return fmt.Sprintf("orders-6d8f7c9b54-%07d", object) }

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

// Totals returns what the first n changes come to.
func (h History) Totals(n int) (t Totals) {
	for i := 1; i <= n; i++ {
		t.Add(Name(h.Object(i)), strconv.Itoa(Base+i), true)
	}
	return t
}

// Order is a line from the driver to the replay server.
type Order struct {
	Changes int  // make this many more
	Spacing int  // microseconds apart; zero for a backlog
	Expire  bool // forget the history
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
