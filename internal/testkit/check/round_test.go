package check_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// parseChanges reads changes such as "+a1 ~a2 -a2": added, modified or deleted, then the
// name and the body. The marks that follow are those of [writes] and [timedEvents].
func parseChanges(text string, each func(c check.Change, marks string)) {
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
func writes(text string) (all []check.Write) {
	parseChanges(text, func(c check.Change, marks string) {
		all = append(all, check.Write{Change: c, Ready: strings.Contains(marks, "r"), AfterRestore: strings.Contains(marks, "n")})
	})
	return all
}

// timedEvents come a second apart. A ? marks one as inferred, ! as the last before a
// crash, and * as having another ID. An old body follows <.
func timedEvents(text string) (all []check.Event) {
	parseChanges(text, func(c check.Change, marks string) {
		e := check.Event{Change: c, ID: c.String(), Inferred: strings.Contains(marks, "?"), BeforeCrash: strings.Contains(marks, "!")}
		if e.Inferred || strings.Contains(marks, "*") {
			e.ID += marks
		}
		_, e.OldVersion, _ = strings.Cut(marks, "<")
		e.At = second(1 + len(all))
		all = append(all, e)
	})
	return all
}

func TestRound(t *testing.T) {
	const (
		plain    = "+a1 ~a2 +b3 ~a4 -b3 ~a5 ~a6"
		rollback = "+a1 ~a2 +b3 ~a1 -b3 ~a4n ~a5n ~a6n"
		edges    = "+a1r ~a2r ~a3 ~a4r ~a5r +b6r"
	)
	gap := check.Exceptions{Gap: true}
	gapped, restored := check.Round{Exceptions: gap}, check.Round{Exceptions: check.Exceptions{Gap: true, RestoredAt: second(0)}}
	parallel := check.Round{Parallel: true}
	when, gappedWhen := check.Round{When: true}, check.Round{When: true, Exceptions: gap}
	keep, unsaved, unmarked, redelivered := check.Round{KeepObjects: true, Exceptions: gap}, gapped, gapped, gapped
	unsaved.KeepObjects, unsaved.OldUnsaved, unmarked.NoInferredFlag, redelivered.Redelivered = true, true, true, true
	unmarkedAgain := unmarked
	unmarkedAgain.Redelivered = true
	for name, c := range map[string]struct {
		round              check.Round
		written, delivered string
		want               error
	}{
		"every change":               {delivered: "~a2 +b3 ~a4 -b3 ~a5 ~a6"},
		"a loss":                     {delivered: "~a2 +b3 -b3 ~a5 ~a6", want: check.ErrComplete},
		"a needless list":            {delivered: "~a2 ~a6?", want: check.ErrComplete},
		"a repeat":                   {delivered: "~a2 +b3 ~a4 ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},
		"a repeat of the last round": {delivered: "~a1 ~a2 +b3 ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},
		"a swap":                     {delivered: "+b3 ~a2 ~a4 -b3 ~a5 ~a6", want: check.ErrOrdered},
		"a gap":                      {round: gapped, delivered: "~a2 ~a6?"},
		"an unmarked gap":            {round: gapped, delivered: "~a2 ~a6", want: check.ErrComplete},
		"a gap with no marks":        {round: unmarked, delivered: "~a2 ~a6"},
		"a body twice":               {round: gapped, delivered: "~a2 ~a2? ~a6?", want: check.ErrOnce},
		"a damaged body twice":       {round: redelivered, delivered: "~a2 ~a2? ~a6?"},
		"the same, with no marks":    {round: unmarkedAgain, delivered: "~a2 ~a2 ~a6"},
		"an unmarked body twice":     {round: redelivered, delivered: "~a2 ~a2 ~a6?", want: check.ErrOnce},
		"a missed deletion":          {round: gapped, delivered: "~a2 +b3 ~a6?", want: check.ErrComplete},
		"a false deletion":           {round: gapped, delivered: "-a1? +a6?", want: check.ErrTruthful},
		"old bodies":                 {round: keep, delivered: "~a2<1 ~a6?<2"},
		"an unsaved old body":        {round: unsaved, delivered: "~a2<1 ~a6?"},
		"two unsaved old bodies":     {round: unsaved, delivered: "~a2 ~a6?", want: check.ErrTruthful},
		"a wrong old body":           {round: keep, delivered: "~a2<1 ~a6?<5", want: check.ErrTruthful},

		"a crash":                {delivered: "~a2 +b3 ~a4! +b3 ~a4 -b3 ~a5 ~a6"},
		"a crash and a gap":      {round: gapped, delivered: "~a2 +b3! ~a6?"},
		"a loss in a crash":      {delivered: "~a2 +b3! -b3 ~a5 ~a6", want: check.ErrComplete},
		"a new ID after a crash": {delivered: "~a2 +b3! +b3* ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},
		"a lie before a crash":   {delivered: "~a2 +c9! +b3 ~a4 -b3 ~a5 ~a6", want: check.ErrTruthful},
		"a commit long overdue":  {delivered: "~a2 +b3 ~a4 -b3 ~a5! ~a2 +b3 ~a4 -b3 ~a5 ~a6", want: check.ErrOnce},

		"objects that pass":        {round: parallel, delivered: "+b3 -b3 ~a2 ~a4 ~a5 ~a6"},
		"an object's events swap":  {round: parallel, delivered: "+b3 -b3 ~a4 ~a2 ~a5 ~a6", want: check.ErrOrdered},
		"an object is left out":    {round: parallel, delivered: "~a2 ~a4 ~a5 ~a6", want: check.ErrComplete},
		"an object that never was": {round: parallel, delivered: "+b3 -b3 +c9 ~a2 ~a4 ~a5 ~a6", want: check.ErrTruthful},
		"a crash among calls":      {round: parallel, delivered: "+b3 ~a2 ~a4! ~a2 +b3 ~a4 -b3 ~a5 ~a6"},
		"an old call again":        {round: parallel, delivered: "+b3 ~a2 ~a4 ~a5 ~a6! +b3 -b3", want: check.ErrOnce},

		"a restore":              {restored, rollback, "~a2 +b3 ~a1? -b3? ~a4 ~a5 ~a6", nil},
		"a restore while away":   {restored, rollback, "~a4 ~a5 ~a6", nil},
		"left by a restore":      {restored, rollback, "~a2 +b3 ~a4 ~a5 ~a6", check.ErrComplete},
		"a loss after a restore": {restored, rollback, "~a4 ~a6", check.ErrComplete},

		"edges":                 {when, edges, "~a4 +b6", nil},
		"a missed edge":         {when, edges, "+b6", check.ErrComplete},
		"edges in a gap":        {gappedWhen, edges, "+b6?", nil},
		"no edge after a gap":   {gappedWhen, edges, "~a4", check.ErrComplete},
		"an edge twice":         {gappedWhen, edges, "~a4 ~a5? +b6", check.ErrOnce},
		"an edge that was none": {gappedWhen, edges, "~a2 +b6", check.ErrOnce},
	} {
		c.round.Written, c.round.Before, c.round.Continued, c.round.CommitDelay = writes(cmp.Or(c.written, plain)), 1, true, 3*time.Second
		if _, err := c.round.Judge(timedEvents(c.delivered)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
