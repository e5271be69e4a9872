package check_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// events reads a line such as "+a1@1 ~a1@2? -a1@3": added, modified or deleted;
// the UID, whose first letter is the name; the version; and ! for Initial or ?
// for Inferred.
func events(line string) []check.Event {
	types := map[byte]check.Type{'+': check.Added, '~': check.Modified, '-': check.Deleted}
	var all []check.Event
	for word := range strings.FieldsSeq(line) {
		uid, version, _ := strings.Cut(strings.TrimRight(word[1:], "!?"), "@")
		all = append(all, check.Event{
			Change:   check.Change{Type: types[word[0]], Name: uid[:1], UID: uid, ResourceVersion: version},
			Initial:  strings.HasSuffix(word, "!"),
			Inferred: strings.HasSuffix(word, "?"),
		})
	}
	return all
}

func history(written, delivered string) check.History {
	h := check.History{Delivered: events(delivered)}
	if before, _, ok := strings.Cut(written, "|"); ok {
		h.Before = len(events(before))
	}
	for _, e := range events(strings.ReplaceAll(written, "|", "")) {
		h.Written = append(h.Written, e.Change)
	}
	return h
}

func TestSoundHistoriesPass(t *testing.T) {
	for name, tc := range map[string]struct {
		written, delivered string
		gap                bool
	}{
		"every change":             {"+a1@1 +b1@2 ~a1@3 -a1@4 +a2@5", "+a1@1 +b1@2 ~a1@3 -a1@4 +a2@5", false},
		"a first list":             {"+b1@1 +a1@2 ~a1@3 +c1@4 -c1@5 | ~b1@6", "+a1@3! +b1@1! ~b1@6", false},
		"a late resource":          {"+b1@1 +a1@2 ~a1@3 |", "+a1@3 +b1@1", false},
		"a deletion of no version": {"+a1@1 -a1", "+a1@1 -a1@2", false},
		"leaving and coming back":  {"+a1@1 -a1@2 +a1@3", "+a1@1 -a1@2 +a1@3", false},
		"a gap":                    {"+a1@1 +b1@2 ~b1@3 ~b1@4 -a1@5 +a2@6 +c1@7 -c1@8", "+a1@1 +b1@2 -a1@1? +a2@6? ~b1@4?", true},
		"coming back in a gap":     {"+a1@1 -a1@2 +a1@3", "+a1@1 ~a1@3?", true},
		"a rollback":               {"+a1@1 ~a1@2 ~a1@1 ~a1@2", "+a1@1 ~a1@2 ~a1@1? ~a1@2", true},
	} {
		t.Run(name, func(t *testing.T) {
			h := history(tc.written, tc.delivered)
			if err := check.Converged(h); err != nil {
				t.Errorf("Converged: %v", err)
			}
			if err := check.Lossless(h); (err != nil) != tc.gap {
				t.Errorf("Lossless = %v, with gap = %t", err, tc.gap)
			}
		})
	}
}

func TestBrokenHistoriesFail(t *testing.T) {
	for name, tc := range map[string]struct {
		checker            func(check.History) error
		want               error
		written, delivered string
	}{
		"a lost change":            {check.EveryChange, check.ErrComplete, "+a1@1 ~a1@2 ~a1@3", "+a1@1 ~a1@3"},
		"a lost short life":        {check.EveryChange, check.ErrComplete, "+a1@1 -a1@2", ""},
		"a needless relist":        {check.EveryChange, check.ErrComplete, "+a1@1 ~a1@2", "+a1@1 ~a1@2?"},
		"a lost first object":      {check.EveryChange, check.ErrComplete, "+a1@1 |", ""},
		"a lost deletion":          {check.NetDifference, check.ErrComplete, "+a1@1 -a1@2", "+a1@1"},
		"a stale end":              {check.NetDifference, check.ErrComplete, "+a1@1 ~a1@2", "+a1@1"},
		"an unmarked gap":          {check.NetDifference, check.ErrComplete, "+a1@1 ~a1@2 ~a1@3", "+a1@1 ~a1@3"},
		"an unmarked late arrival": {check.NetDifference, check.ErrComplete, "+a1@1 ~a1@2", "+a1@2"},
		"modified first":           {check.Ordered, check.ErrOrdered, "+a1@1 ~a1@2", "~a1@2"},
		"a new UID as an update":   {check.Ordered, check.ErrOrdered, "+a1@1 -a1@2 +a2@3", "+a1@1 ~a2@3?"},
		"added before deleted":     {check.Ordered, check.ErrOrdered, "+a1@1 -a1@2 +a2@3", "+a1@1 +a2@3? -a1@1?"},
		"a step back":              {check.Ordered, check.ErrOrdered, "+a1@1 ~a1@2 ~a1@3", "+a1@1 ~a1@3? ~a1@2?"},
		"two objects swapped":      {check.Ordered, check.ErrOrdered, "+a1@1 +b1@2", "+b1@2 +a1@1"},
		"a replay":                 {check.Once, check.ErrOnce, "+a1@1", "+a1@1 +a1@1"},
		"an unchanged object":      {check.Once, check.ErrOnce, "+a1@1", "+a1@1 ~a1@1?"},
		"a deletion twice":         {check.Once, check.ErrOnce, "+a1@1 -a1@2", "+a1@1 -a1@2 -a1@1?"},
		"a false deletion":         {check.Truthful, check.ErrTruthful, "+a1@1", "+a1@1 -a1@1?"},
		"an early deletion":        {check.Truthful, check.ErrTruthful, "+a1@1 -a1@2", "+a1@1 -a1@1? +a1@1? -a1@2"},
		"an invented version":      {check.Truthful, check.ErrTruthful, "+a1@1", "+a1@1 ~a1@9"},
	} {
		t.Run(name, func(t *testing.T) {
			h := history(tc.written, tc.delivered)
			if err := tc.checker(h); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
			if err := check.Lossless(h); !errors.Is(err, tc.want) {
				t.Errorf("Lossless = %v, want %v", err, tc.want)
			}
		})
	}
}

func TestOnceRefusesOneIDForTwoChanges(t *testing.T) {
	h := history("+a1@1 ~a1@2", "+a1@1 ~a1@2")
	h.Delivered[0].ID, h.Delivered[1].ID = "same", "same"
	if err := check.Once(h); !errors.Is(err, check.ErrOnce) {
		t.Errorf("got %v, want %v", err, check.ErrOnce)
	}
}
