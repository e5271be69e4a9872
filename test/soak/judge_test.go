package soak

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// spell reads changes such as "+a1 ~a2 -a2": added, modified or deleted, then the
// name and the body. The marks that follow are those of [writes] and [events].
func spell(text string, each func(c check.Change, marks string)) {
	types := map[byte]check.Type{'+': check.Added, '~': check.Modified, '-': check.Deleted}
	for word := range strings.FieldsSeq(text) {
		c := check.Change{Type: types[word[0]], Name: word[1:2], UID: word[1:2], ResourceVersion: word[2:3]}
		if c.Type == check.Deleted {
			c.ResourceVersion = "last" + c.ResourceVersion
		}
		each(c, word[3:])
	}
}

// writes marks with r what is ready, and with n what is new after a restore.
func writes(text string) (all []write) {
	spell(text, func(c check.Change, marks string) {
		all = append(all, write{c, strings.Contains(marks, "r"), strings.Contains(marks, "n")})
	})
	return all
}

// events come a second apart. A ? marks one as inferred, ! as the last before a
// crash, and * as having another ID. An old body follows <.
func events(text string) (all []event) {
	spell(text, func(c check.Change, marks string) {
		e := event{Event: check.Event{Change: c, ID: c.String(), Inferred: strings.Contains(marks, "?")}, lastWords: strings.Contains(marks, "!")}
		if e.Inferred || strings.Contains(marks, "*") {
			e.ID += marks
		}
		_, e.old, _ = strings.Cut(marks, "<")
		e.at = noon.Add(time.Duration(1+len(all)) * time.Second)
		all = append(all, e)
	})
	return all
}

func TestTheJudgeOfDelivery(t *testing.T) {
	const (
		plain    = "+a1 ~a2 +b3 ~a4 -b3 ~a5 ~a6"
		rollback = "+a1 ~a2 +b3 ~a1 -b3 ~a4n ~a5n ~a6n"
		edges    = "+a1r ~a2r ~a3 ~a4r ~a5r +b6r"
	)
	gapped, restored := hearing{harm: gap}, hearing{harm: gap, restoredAt: noon}
	when, gappedWhen := hearing{when: true}, hearing{when: true, harm: gap}
	for name, c := range map[string]struct {
		hearing
		written, delivered string
		want               error
	}{
		"every change":               {delivered: "~a2 +b3 ~a4 -b3 ~a5 ~a6"},
		"a loss":                     {delivered: "~a2 +b3 -b3 ~a5 ~a6", want: check.ErrComplete},
		"a needless list":            {delivered: "~a2 ~a6?", want: check.ErrComplete},
		"a repeat":                   {delivered: "~a2 +b3 ~a4 ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},
		"a repeat of the last round": {delivered: "~a1 ~a2 +b3 ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},
		"a swap":                     {delivered: "+b3 ~a2 ~a4 -b3 ~a5 ~a6", want: check.ErrOrdered},
		"a gap":                      {hearing: gapped, delivered: "~a2 ~a6?"},
		"an unmarked gap":            {hearing: gapped, delivered: "~a2 ~a6", want: check.ErrComplete},
		"a missed deletion":          {hearing: gapped, delivered: "~a2 +b3 ~a6?", want: check.ErrComplete},
		"a false deletion":           {hearing: gapped, delivered: "-a1? +a6?", want: check.ErrTruthful},
		"old bodies":                 {hearing: hearing{harm: gap, keep: true}, delivered: "~a2<1 ~a6?<2"},
		"an unsaved old body":        {hearing: hearing{harm: gap, keep: true, unsaved: true}, delivered: "~a2<1 ~a6?"},
		"two unsaved old bodies":     {hearing: hearing{harm: gap, keep: true, unsaved: true}, delivered: "~a2 ~a6?", want: check.ErrTruthful},
		"a wrong old body":           {hearing: hearing{harm: gap, keep: true}, delivered: "~a2<1 ~a6?<5", want: check.ErrTruthful},

		"a crash":                {delivered: "~a2 +b3 ~a4! +b3 ~a4 -b3 ~a5 ~a6"},
		"a crash and a gap":      {hearing: gapped, delivered: "~a2 +b3! ~a6?"},
		"a loss in a crash":      {delivered: "~a2 +b3! -b3 ~a5 ~a6", want: check.ErrComplete},
		"a new ID after a crash": {delivered: "~a2 +b3! +b3* ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},
		"a lie before a crash":   {delivered: "~a2 +c9! +b3 ~a4 -b3 ~a5 ~a6", want: check.ErrTruthful},
		"a commit long overdue":  {delivered: "~a2 +b3 ~a4 -b3 ~a5! ~a2 +b3 ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},

		"a restore":              {restored, rollback, "~a2 +b3 ~a1? -b3? ~a4 ~a5 ~a6", nil},
		"a restore while away":   {restored, rollback, "~a4 ~a5 ~a6", nil},
		"a ghost of a restore":   {restored, rollback, "~a2 +b3 ~a4 ~a5 ~a6", check.ErrComplete},
		"a loss after a restore": {restored, rollback, "~a4 ~a6", check.ErrComplete},

		"edges":                 {when, edges, "~a4 +b6", nil},
		"a missed edge":         {when, edges, "+b6", check.ErrComplete},
		"edges in a gap":        {gappedWhen, edges, "+b6?", nil},
		"no edge after a gap":   {gappedWhen, edges, "~a4", check.ErrComplete},
		"an edge twice":         {gappedWhen, edges, "~a4 ~a5? +b6", check.ErrOnce},
		"an edge that was none": {gappedWhen, edges, "~a2 +b6", check.ErrOnce},
	} {
		c.truth = truth{writes(cmp.Or(c.written, plain)), 1}
		if _, err := c.judge(events(c.delivered)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestTheJudgeOfConduct(t *testing.T) {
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
		for i := range requests {
			requests[i].ID = i
		}
		return polite(requests, 2, func(faults.Request) bool { return true })
	}
	watch, dial := faults.Request{Verb: faults.VerbWatch, Start: noon}, faults.Request{Verb: faults.VerbDial, Start: noon}
	throttled := faults.Request{Verb: faults.VerbWatch, Start: noon, RetryAfter: time.Second}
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
		"an ignored Retry-After": {asked(throttled, watch), check.ErrPolite},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	plan := func(seed uint64, round int) (string, []step) {
		s := planner{seed: seed, silence: 12 * time.Second, storm: 20 * time.Second, upsets: usualUpsets}.plan(round)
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
