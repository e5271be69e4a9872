package check

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Request is one request of one stream.
type Request struct {
	At         time.Time
	Lists      bool          // it is no plain watch
	Answered   time.Time     // if that was later than At
	RetryAfter time.Duration // the delay that its answer asked for, if any
	MayBeLost  bool          // the answer may not have reached the client
	Stream     string        // for [PoliteByStream]
}

// A stream may make a burst of requests, as when it resolves a name, lists and
// watches, but over time no more than one each pace.
const (
	burst = 15
	pace  = time.Second
)

// Polite checks that Retry-After is obeyed, and that there is no hot loop: no
// stretch of n seconds holds more than 15+n requests. They must be in order of
// time, and without the later pages of a list. A watch's Retry-After holds for all
// requests that follow its answer, and a list's for the lists.
func Polite(requests []Request) error {
	return polite(requests, func(first, r Request) bool { return r.At.After(first.Answered) && (r.Lists || !first.Lists) })
}

// PoliteInSequence is [Polite] for a client that makes one request at a time, so
// that every Retry-After holds for all later requests.
func PoliteInSequence(requests []Request) error {
	return polite(requests, func(_, _ Request) bool { return true })
}

func polite(requests []Request, mustWait func(first, later Request) bool) error {
	for i, first := range requests {
		for n, r := range requests[i+1:] {
			span := r.At.Sub(first.At)
			if span < first.RetryAfter && !first.MayBeLost && mustWait(first, r) {
				return broke(ErrPolite, "request %d came %v after a Retry-After of %v", i+1+n, span, first.RetryAfter)
			}
			if count := n + 2; count > burst+int(span/pace) {
				return broke(ErrPolite, "%d requests in %v, from request %d on", count, span, i)
			}
		}
	}
	return nil
}

// PoliteByStream is [Polite] for each stream in each run of a client, since a new
// run cannot know what the last one asked. A request at the very time of a restart
// may be of either run, and is left out.
func PoliteByStream(requests []Request, restarts []time.Time) (err error) {
	type key struct {
		stream string
		run    int
	}
	groups := map[key][]Request{}
	for _, r := range slices.SortedStableFunc(slices.Values(requests), func(a, b Request) int { return a.At.Compare(b.At) }) {
		if run, atRestart := slices.BinarySearchFunc(restarts, r.At, time.Time.Compare); !atRestart {
			groups[key{r.Stream, run}] = append(groups[key{r.Stream, run}], r)
		}
	}
	for key, group := range groups {
		if broken := Polite(group); broken != nil {
			err = errors.Join(err, fmt.Errorf("stream %q in run %d: %w", key.stream, key.run, broken))
		}
	}
	return err
}

// PoliteWhenIdle checks the requests of a period in which nothing happened:
// about one each half maxSilence, and a quarter more for jitter.
func PoliteWhenIdle(requests []Request, period, maxSilence time.Duration) error {
	expected := int(period / (maxSilence / 2))
	if most := expected + expected/4 + 1; len(requests) > most {
		return broke(ErrPolite, "%d requests in an idle %v, want at most %d", len(requests), period, most)
	}
	return PoliteInSequence(requests)
}

// Heap is the size of the live heap, after a collection, with so many objects in
// the selection.
type Heap struct {
	Objects int
	Bytes   int64
}

// Bounded checks that the heap never exceeds the first sample by more than
// perObject for each further object, plus slack.
func Bounded(samples []Heap, perObject, slack int64) error {
	if len(samples) < 2 {
		return broke(ErrBounded, "%d samples show nothing", len(samples))
	}
	base := samples[0]
	for i, s := range samples {
		allowed := slack + perObject*int64(max(0, s.Objects-base.Objects))
		if grown := s.Bytes - base.Bytes; grown > allowed {
			return broke(ErrBounded, "sample %d has grown by %d bytes, want at most %d", i, grown, allowed)
		}
	}
	return nil
}
