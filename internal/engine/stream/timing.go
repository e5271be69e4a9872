package stream

import (
	"math/rand/v2"
	"time"
)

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

	// A long watch lasts 8 to 12 minutes. An informer's lasts 5 to 10, and the difference
	// pays for the routine audit.
	longestWatch = 12 * time.Minute

	// bookmarkSilence is the bound that bookmarks allow, which come every 60 to 62 s. A stream
	// needs the last decisionTime of it to try a brief watch.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cache_watcher.go#L250
	bookmarkSilence = 90 * time.Second
	decisionTime    = 20 * time.Second

	// missingPoll keeps a resource that appears from waiting more than 3 s, even
	// though its first watch may be told to retry after 1 s.
	missingPoll = 1600 * time.Millisecond
)

// longWatch chooses the length of a long watch. It leaves room for an unusual delay, such as that
// of a slow server, so that the bound on silence does not grow.
func longWatch(delay time.Duration) time.Duration {
	const spread = longestWatch / 3
	return (longestWatch - max(rand.N(spread), min(delay, spread))).Truncate(time.Second)
}

// timing derives every duration from MaxSilence. The figures are for 30 s.
type timing time.Duration

// shortWatch is the longest watch whose late end is noticed within MaxSilence: 24 s.
func (t timing) shortWatch(lateness time.Duration) time.Duration {
	// Every watch ends a little late. The margin covers that, since a second less costs more requests.
	margin := max(time.Duration(t/30), time.Duration(t/60)+lateness)
	return max((time.Duration(t) - margin - t.grace()).Truncate(time.Second), briefWatch)
}

// quiet is how long a stream must be without events to go over to short watches: 20 s.
func (t timing) quiet(lateness time.Duration) time.Duration {
	return min(time.Duration(t*2/3), t.shortWatch(lateness)-briefWatch)
}

// settle is how long a watch may take to bring what the server already has: 15 s.
func (t timing) settle() time.Duration {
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
