package faults

import (
	"slices"
	"time"
)

// A Rule aims or limits a fault. [Watches], [StreamingLists], [Lists],
// [ContinuePages] and [Discovery] add up: a request must be of one of the kinds
// given. Every other rule must hold as well.
type Rule func(*rules)

type rules struct {
	kinds      []func(Request) bool
	conditions []func(Request) bool
	times      int           // 0 is no limit
	duration   time.Duration // 0 is no limit
	interrupt  bool
}

func (rs *rules) match(r Request) bool {
	holds := func(f func(Request) bool) bool { return f(r) }
	fails := func(f func(Request) bool) bool { return !f(r) }
	return (len(rs.kinds) == 0 || slices.ContainsFunc(rs.kinds, holds)) && !slices.ContainsFunc(rs.conditions, fails)
}

func kind(is func(Request) bool) Rule {
	return func(rs *rules) { rs.kinds = append(rs.kinds, is) }
}

// Watches aims at watches, streaming lists included.
func Watches() Rule { return kind(isWatch) }

// StreamingLists aims at watches that ask for initial events.
func StreamingLists() Rule { return kind(Request.IsStreamingList) }

// Lists aims at every page of an ordinary list.
func Lists() Rule { return kind(isList) }

// ContinuePages aims at the pages of a list after the first.
func ContinuePages() Rule { return kind(Request.IsContinuePage) }

// Discovery aims at discovery.
func Discovery() Rule { return kind(isDiscovery) }

// Resource aims at one resource, by its plural name with or without the group:
// "pods", "deployments.apps".
func Resource(name string) Rule {
	return Matching(func(r Request) bool {
		return r.Resource.Resource == name || r.Resource.GroupResource().String() == name
	})
}

// Namespace aims at the requests that name this namespace.
func Namespace(name string) Rule {
	return Matching(func(r Request) bool { return r.Namespace == name })
}

// Matching aims at the requests for which match is true. It may be called
// concurrently, and more than once for a request.
func Matching(match func(Request) bool) Rule {
	return func(rs *rules) { rs.conditions = append(rs.conditions, match) }
}

// Once is Times(1).
func Once() Rule { return Times(1) }

// Times lets the fault fire n times. It fires once for each request that it
// hits, unless its documentation counts something else.
func Times(n int) Rule {
	atLeast(1, n, "Times")
	return func(rs *rules) { rs.times = n }
}

// For lifts the fault when d has passed since its injection.
func For(d time.Duration) Rule {
	atLeast(1, d, "For")
	return func(rs *rules) { rs.duration = d }
}

// Interrupt cleanly ends the open watches that the other rules match, so that
// the client asks again and meets the fault. That does not count as firing.
func Interrupt() Rule { return func(rs *rules) { rs.interrupt = true } }
