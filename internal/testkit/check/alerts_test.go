package check_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// alertEvents reads events such as "+2x -4x": an alert of the object a fires or is resolved, then the
// version and the key. A * marks another ID, and a < one that comes as soon as its write.
func alertEvents(text string) (all []check.Event) {
	for word := range strings.FieldsSeq(text) {
		e := check.Event{Change: check.Change{Type: check.Modified, Name: "a", UID: "a", ResourceVersion: word[1:2]}, AlertKey: word[2:3], At: second(20 + len(all))}
		if e.ID = word[:1] + word[2:]; word[0] == '-' {
			e.Type = check.Resolved
		}
		if strings.Contains(word, "<") {
			e.At = second(int(word[1] - '0'))
		}
		all = append(all, e)
	}
	return all
}

func TestAlerts(t *testing.T) {
	// The alert w fires from before. The condition then holds for 1 s, for 2 s, and for good.
	written := writes("+a0r ~a1 ~a2r ~a3 ~a4r ~a5r ~a6 ~a7 ~a8r")
	for i := range written {
		written[i].At = second(i)
	}
	crash := check.Alerts{Crashes: []time.Time{second(22)}}
	for name, c := range map[string]struct {
		alerts    check.Alerts
		gap       bool
		delivered string
		want      error
	}{
		"each alert":                {delivered: "-1w +5x -6x +8y"},
		"one that cleared early":    {delivered: "-1w +2v -3v +5x -6x +8y", want: check.ErrTruthful},
		"the same, unseen":          {alerts: check.Alerts{Blind: true}, delivered: "-1w +2v -3v +5x -6x +8y"},
		"the same, before a gap":    {gap: true, delivered: "-1w +2v -7v +8y", want: check.ErrTruthful},
		"one before its time":       {delivered: "-1w +5x -6x +8y<", want: check.ErrTruthful},
		"one with no condition":     {delivered: "-1w +7x", want: check.ErrTruthful},
		"a missing one":             {delivered: "-1w +5x -6x", want: check.ErrComplete},
		"a missing end":             {delivered: "-1w +5x", want: check.ErrComplete},
		"an end within a gap":       {gap: true, delivered: "-1w +5x"},
		"a late end":                {delivered: "-1w +5x -7x +8y", want: check.ErrTruthful},
		"a false end":               {gap: true, delivered: "-1w +4x -5x +8y", want: check.ErrTruthful},
		"an end with another key":   {delivered: "-1z +8y", want: check.ErrOrdered},
		"two at once":               {delivered: "-1w +5x +8y -6x", want: check.ErrOrdered},
		"a repeat":                  {delivered: "-1w +5x -6x +5x -6x +8y", want: check.ErrOnce},
		"a repeat after a crash":    {alerts: crash, delivered: "-1w +5x -6x +5x -6x +8y"},
		"a new ID after a crash":    {alerts: crash, delivered: "-1w +5x +5x* -6x +8y", want: check.ErrOnce},
		"only the start once again": {alerts: crash, delivered: "-1w +5x -6x +5x", want: check.ErrComplete},
	} {
		c.alerts.For, c.alerts.Open = 2*time.Second, map[string]string{"w": "a"}
		round := check.Round{Written: written, Before: 1, Continued: true, Exceptions: check.Exceptions{Gap: c.gap}}
		if _, err := c.alerts.Judge(round, alertEvents(c.delivered)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
