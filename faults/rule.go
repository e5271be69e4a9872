package faults

import (
	"slices"
	"time"
)

// A Rule selects the requests that a fault hits, or limits it. Of [Watches],
// [StreamingLists], [Lists], [ContinuePages] and [Discovery], a request must match
// one, if any are given. It must also match every other rule.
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

// Watches selects watches, streaming lists included.
func Watches() Rule { return kind(isWatch) }

// StreamingLists selects watches that ask for initial events.
func StreamingLists() Rule { return kind(Request.IsStreamingList) }

// Lists selects every page of an ordinary list.
func Lists() Rule { return kind(isList) }

// ContinuePages selects the pages of a list after the first.
func ContinuePages() Rule { return kind(Request.IsContinuePage) }

// Discovery selects discovery.
func Discovery() Rule { return kind(isDiscovery) }

// Resource selects one resource, by its plural name with or without the group:
// "pods", "deployments.apps".
func Resource(name string) Rule {
	return Matching(func(r Request) bool {
		return r.Resource.Resource == name || r.Resource.GroupResource().String() == name
	})
}

// Namespace selects the requests that name this namespace.
func Namespace(name string) Rule {
	return Matching(func(r Request) bool { return r.Namespace == name })
}

// Matching selects the requests for which match is true. It may be called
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
// the client asks again and is hit by the fault. That does not count as firing.
func Interrupt() Rule { return func(rs *rules) { rs.interrupt = true } }
