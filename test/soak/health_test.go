package soak

import (
	"cmp"
	"fmt"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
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

// persistent checks that a stream is live again after the faults, and still is.
func persistent(samples []check.Sample, faultTime span) error {
	return check.Persistent(check.Timeline{Outages: []check.Outage{faultTime}, Samples: samples[max(0, len(samples)-1):]}, 3*rig.Timeout)
}

// polite judges the pace of each stream, and of each document of discovery. A
// refused dial does not say what it was for, so the streams share those evenly.
//
// received says whether an answer is sure to have reached what made the next request.
func polite(requests []faults.Request, restarts []time.Time, streams int, lag time.Duration, received func(faults.Request) bool) error {
	var counted, withoutLists []check.Request
	dials := 0
	for _, r := range requests {
		if r.Verb == faults.VerbDial {
			r.Path, dials = fmt.Sprint("dial ", dials%streams), dials+1
		}
		if request := record.Request(r); !r.IsContinuePage() {
			request.Stream, request.MayBeLost = r.Path, !received(r)
			// An audit's request that left together with the watch's may arrive after its answer.
			// This is less than the shortest backoff, so it excuses no retry.
			request.Answered = request.Answered.Add(20 * time.Millisecond)
			if r.Verb != faults.VerbList {
				withoutLists = append(withoutLists, request)
			}
			// Such a list may need a new connection, which takes a busy machine longer.
			request.Answered = request.Answered.Add(lag)
			counted = append(counted, request)
		}
	}
	return cmp.Or(check.PoliteByStream(counted, restarts), check.PoliteByStream(withoutLists, restarts))
}
