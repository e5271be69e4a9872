package stream

import (
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// State names what a stream is doing.
type State string

// The states that a stream reports.
const (
	Resolving  State = "resolving"
	Listing    State = "listing"
	Watching   State = "watching"
	BackingOff State = "backing-off"
	Stopped    State = "stopped"
)

// state is [*resolving], [*listing] or [*watching]. Each holds what only its own attempts need.
type state interface{ name() State }

// resolving finds the resource again after a 404.
type resolving struct{ then state }

func (*resolving) name() State { return Resolving }

// machine chooses a stream's next attempt, and the delay before it. It reads no clock and no
// socket. It has one method for the outcome of each state.
type machine struct {
	state    state // of the next attempt
	timing   timing
	failures failures
	path     path
	history  history
	timeouts timeouts

	selectors bool
	listed    bool // a list has been complete
	streamed  bool // the last one was a streaming list
	watched   bool // a watch has worked
}

func newMachine(config Config, from Checkpoint) machine {
	m := machine{
		state:     &watching{unproven: true},
		timing:    timing(config.MaxSilence),
		history:   history{absent: from.ResourceVersion == noVersion},
		selectors: config.Labels != "" || config.Fields != "",
	}
	if from.needsList() {
		m.state = new(listing)
	}
	return m
}

// outcome is how one attempt went, in any state.
type outcome struct {
	state        State
	verb         string // the right that it needed: "find", "list" or "watch"
	began, ended time.Time

	// With neither err nor interrupted, the resource was found, the list was
	// complete, or the watch ended on time.
	err         *api.Error
	interrupted bool // by the stream itself

	opened   bool // a watch or a streaming list was answered with 200
	progress bool // the position moved, or the list got further
	changes  bool // a watch brought a change
}

func (o outcome) lasted() time.Duration { return o.ended.Sub(o.began) }

// step is what to do before the next attempt.
type step struct {
	delay   time.Duration
	queue   api.Queue     // in which to wait for the budget meanwhile, if any
	failing time.Duration // for how long

	quiet     bool   // the failure is routine, and the stream stays live
	doubt     doubt  // what to check once the server is back
	redial    bool   // another backend may do better
	trustList bool   // trust a list that contradicts earlier events
	tryList   bool   // watches make no progress: see whether a list would
	fatal     string // why no retry can help
}

func (m *machine) afterResolve(r *resolving, o outcome) step {
	if o.err != nil {
		return m.failed(o, m.failures.add(o, m.timing))
	}
	m.state = r.then
	return step{}
}

// failed completes the step after a failure, whatever the state.
func (m *machine) failed(o outcome, st step) step {
	if o.err.Cause == api.NotFound && o.state != Resolving {
		// Resolving will give a better error than a 404 does.
		m.state, st.quiet = &resolving{then: m.state}, m.failures.recent == 1
	}
	m.failures.degraded = m.failures.degraded || !st.quiet
	st.fatal = m.fatalReason(o)
	return st
}

// fatalReason names the user's mistake, if the failure is one. The server itself must have
// refused, twice, a request that has never worked.
func (m *machine) fatalReason(o outcome) string {
	if o.err.Explained == nil || m.watched || m.failures.repeats < 2 {
		return ""
	}
	message := o.err.Explained.Message
	switch {
	case o.err.Cause == api.Unsupported && o.verb == "watch":
		return "the resource cannot be watched"
	case o.err.Cause == api.Invalid && m.selectors && !m.listed &&
		(strings.Contains(message, "label") || strings.Contains(message, "selector")):
		return "the server does not accept the selector"
	}
	return ""
}

// listStallAfter is how long a list may go without an object. A slow list cannot be told from a
// stalled one, and to give up too soon each time is worse than to recover late.
func (m *machine) listStallAfter() time.Duration {
	return m.timing.progress() << min(max(m.failures.stalls-1, 0), 4)
}
