package soak

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

// slack is added to MaxSilence, beside the measured lag: a subject may be kept
// waiting for a core while the harness is not.
const slack = time.Second

// A span is a stretch of time.
type span = check.Outage

// loud also reports whether a blackout was sampled after it had to be known.
func loud(samples []check.Sample, blackout span, limit time.Duration) (tried bool, _ error) {
	timeline := check.Timeline{MaxSilence: limit, Samples: samples}
	for _, s := range samples {
		// A sample is dated before it is asked for, so the last may be of a later time.
		if s.At.After(blackout.From.Add(limit)) && s.At.Before(blackout.To) && s.LastProof.Before(blackout.To) {
			timeline.Outages = []check.Outage{{From: blackout.From, To: s.At}}
		}
	}
	return timeline.Outages != nil, check.Loud(timeline)
}

// persistent checks that a stream is live again after a storm, and still is.
func persistent(samples []check.Sample, storm span) error {
	return check.Persistent(check.Timeline{Outages: []check.Outage{storm}, Samples: samples[max(0, len(samples)-1):]}, 3*rig.Patience)
}

// byRun divides requests at each restart, after which a subject knows nothing of its backoff.
func byRun(requests []faults.Request, restarts []time.Time) [][]faults.Request {
	runs := make([][]faults.Request, len(restarts)+1)
	for _, r := range requests {
		run, _ := slices.BinarySearchFunc(restarts, r.Start, time.Time.Compare)
		runs[run] = append(runs[run], r)
	}
	return runs
}

// polite judges the pace of each stream, and of each document of discovery. A
// refused dial does not say what it was for, so the streams share those evenly.
//
// heard says whether an answer is sure to have reached what made the next request.
func polite(requests []faults.Request, streams int, heard func(faults.Request) bool) error {
	paths := map[string][]check.Request{}
	dials := 0
	for _, r := range slices.SortedFunc(slices.Values(requests), func(a, b faults.Request) int { return cmp.Compare(a.ID, b.ID) }) {
		if r.Verb == faults.VerbDial {
			r.Path, dials = fmt.Sprint("dial ", dials%streams), dials+1
		}
		if !heard(r) {
			r.RetryAfter = 0
		}
		if !r.IsContinuePage() {
			paths[r.Path] = append(paths[r.Path], check.Request{
				At: r.Start, Lists: r.Verb == faults.VerbList || r.IsStreamingList(), Answered: r.End, RetryAfter: r.RetryAfter,
			})
		}
	}
	var verdict error
	for path, requests := range paths {
		if err := check.Polite(requests); err != nil {
			verdict = errors.Join(verdict, fmt.Errorf("%s: %w", path, err))
		}
	}
	return verdict
}
