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
	Stream     string        // for [PoliteByStream] and [PoliteWhenAllIdle]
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

// PoliteInSequence is [Polite] for a client with one stream, so that every
// Retry-After holds for all requests that follow its answer.
func PoliteInSequence(requests []Request) error {
	return polite(requests, func(first, r Request) bool { return !r.At.Before(first.Answered) })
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

// The idle streams of one cluster value share a budget of requests for each minute.
// An informer renews its watch after 5 to 10 minutes.
// https://github.com/kubernetes/client-go/blob/v0.34.3/tools/cache/reflector.go#L55
const (
	budget          = 40
	informerRenewal = 5 * time.Minute
)

// PoliteWhenAllIdle checks all requests of one cluster value, in order of time. From
// the given time on, no minute may hold more than 40 that an informer would not make.
// An informer makes one kind: a watch, 5 minutes or more after its stream's last one.
func PoliteWhenAllIdle(requests []Request, from time.Time) error {
	var extra []Request
	lastWatch := map[string]time.Time{}
	for _, r := range requests {
		last, watched := lastWatch[r.Stream]
		if renewal := !r.Lists && watched && r.At.Sub(last) >= informerRenewal; !renewal && !r.At.Before(from) {
			extra = append(extra, r)
		}
		if !r.Lists {
			lastWatch[r.Stream] = r.At
		}
	}
	return withinBudget(extra, time.Minute)
}

func withinBudget(requests []Request, period time.Duration) error {
	for i := budget; i < len(requests); i++ {
		if first := requests[i-budget].At; requests[i].At.Sub(first) < period {
			return broke(ErrPolite, "%d requests in %v, from %s on", budget+1, requests[i].At.Sub(first), first.Format(time.TimeOnly))
		}
	}
	return nil
}

// PoliteWhenIdle checks the requests of one stream in a period in which nothing
// happened: at most about one watch each half maxSilence, with a quarter more for
// jitter, and at most 40 requests of any kind in twice maxSilence.
func PoliteWhenIdle(requests []Request, period, maxSilence time.Duration) error {
	watches := len(slices.DeleteFunc(slices.Clone(requests), func(r Request) bool { return r.Lists }))
	expected := int(period / (maxSilence / 2))
	if most := expected + expected/4 + 1; watches > most {
		return broke(ErrPolite, "%d watches in an idle %v, want at most %d", watches, period, most)
	}
	return errors.Join(withinBudget(requests, 2*maxSilence), PoliteInSequence(requests))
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
