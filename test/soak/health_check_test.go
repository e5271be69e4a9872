package soak

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestTheChecksOfHealthAndPace(t *testing.T) {
	at := func(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }
	blackout := span{From: noon, To: at(18)}
	during := func(s check.Sample) error {
		tried, err := loud([]check.Sample{s}, blackout, 12*time.Second)
		if !tried {
			return errors.New("the blackout was not judged")
		}
		return err
	}
	asked := func(requests ...faults.Request) error {
		return polite(requests, nil, 2, 100*time.Millisecond, func(faults.Request) bool { return true })
	}
	watch, dial := faults.Request{Verb: faults.VerbWatch, Start: noon}, faults.Request{Verb: faults.VerbDial, Start: noon}
	throttled := faults.Request{Verb: faults.VerbWatch, Start: noon, End: noon, RetryAfter: time.Second}
	after := func(ms int, verb faults.Verb) faults.Request {
		return faults.Request{Verb: verb, Start: noon.Add(time.Duration(ms) * time.Millisecond)}
	}
	for name, c := range map[string]struct{ got, want error }{
		"a reported blackout":    {during(check.Sample{At: at(15), Cause: "refused"}), nil},
		"a false proof":          {during(check.Sample{At: at(15), Live: true, LastProof: at(14)}), check.ErrLoud},
		"no cause":               {during(check.Sample{At: at(15)}), check.ErrLoud},
		"live again":             {persistent([]check.Sample{{At: at(20), Live: true, LastProof: at(19)}}, blackout), nil},
		"live on an old proof":   {persistent([]check.Sample{{At: at(20), Live: true, LastProof: at(17)}}, blackout), check.ErrPersistent},
		"never sampled":          {persistent(nil, blackout), check.ErrPersistent},
		"a hot loop":             {asked(slices.Repeat([]faults.Request{watch}, 16)...), check.ErrPolite},
		"lists and watches":      {asked(slices.Repeat([]faults.Request{watch, {Verb: faults.VerbList, Start: noon}}, 8)...), check.ErrPolite},
		"two streams that dial":  {asked(slices.Repeat([]faults.Request{dial}, 30)...), nil},
		"a hot loop of dials":    {asked(slices.Repeat([]faults.Request{dial}, 31)...), check.ErrPolite},
		"an ignored Retry-After": {asked(throttled, after(50, faults.VerbWatch)), check.ErrPolite},
		"a list on its way":      {asked(throttled, after(50, faults.VerbList)), nil},
		"a list that left later": {asked(throttled, after(200, faults.VerbList)), check.ErrPolite},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	plan := func(seed uint64, round int) (string, []step) {
		s := planner{seed: seed, silence: 12 * time.Second, faultTime: 20 * time.Second, serverFaults: usualServerFaults}.plan(round)
		return s.String(), s.steps
	}
	text, steps := plan(7, 3)
	if again, same := plan(7, 3); again != text || !slices.Equal(steps, same) {
		t.Error("one seed gave two schedules")
	}
	otherSeed, _ := plan(8, 3)
	otherRound, _ := plan(7, 4)
	if otherSeed == text || otherRound == text {
		t.Error("the schedule does not depend on both the seed and the round")
	}
}
