package stream

import "time"

// The defaults and limits that the library and the command share.
const (
	DefaultMaxSilence = 30 * time.Second
	DefaultAuditEvery = time.Hour

	// LeastMaxSilence is twice the shortest watch: the server counts timeouts in
	// whole seconds.
	LeastMaxSilence = 2 * time.Second
)

const (
	// briefWatch is asked for after a failure: its end on time is the quickest
	// proof of life that a quiet resource can give.
	briefWatch = time.Second

	// auditGap is the least time between the starts of two audits. It holds back
	// only those that follow a fresh event: a quiet watch takes as long to prove itself.
	auditGap = briefWatch

	// missingPoll keeps a resource that appears from waiting more than 3 s, even
	// though its first watch may be told to retry after 1 s.
	missingPoll = 1600 * time.Millisecond
)

// timing derives every duration from MaxSilence. The figures are for 30 s.
type timing time.Duration

// watch is how long a watch is asked to last: 15 s.
func (t timing) watch() time.Duration {
	return max(time.Duration(t/2).Truncate(time.Second), time.Second)
}

// grace is how late a watch may end, and how long a stream must be healthy for its
// past failures to be forgotten: 5 s.
func (t timing) grace() time.Duration { return max(time.Duration(t/6), 500*time.Millisecond) }

// progress is how long a list may go without an object: 10 s.
func (t timing) progress() time.Duration { return max(time.Duration(t/3), time.Second) }

// backoff is the longest wait between attempts: 5 s. What is left of MaxSilence
// must be enough to find and repair a rollback.
func (t timing) backoff() time.Duration { return min(max(t.grace(), time.Second), 30*time.Second) }

// stuck is how long watches must have made no progress before the stream gives up the history
// and lists: 30 s.
func (t timing) stuck() time.Duration { return max(time.Duration(t), 30*time.Second) }
