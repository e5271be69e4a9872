package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// totals is all that is kept of the rounds.
type totals struct {
	rounds          int
	faults          map[string]int // each injection counts once, and only if it fired
	subjects        map[string]*score
	longestRecovery time.Duration
	worstLag        time.Duration
}

type score struct {
	events, inferred, undone int
	lossless, cannotHeal     int // rounds
	blackouts                int
}

func newTotals() totals {
	t := totals{faults: map[string]int{}, subjects: map[string]*score{}}
	for _, role := range roles {
		t.subjects[role.name] = new(score)
	}
	return t
}

func (t *totals) fired() (n int) {
	for _, count := range t.faults {
		n += count
	}
	return n
}

func (t *totals) add(r *round, lag time.Duration) {
	t.rounds, t.longestRecovery, t.worstLag = r.round, max(t.longestRecovery, time.Since(r.To)), max(t.worstLag, lag)
	for _, step := range r.steps {
		if step.serverFault != "" && step.serverFault != snapshot {
			t.faults[string(step.serverFault)]++
		}
	}
	for _, trial := range r.trials {
		for _, h := range trial.hits {
			for _, name := range h.fired {
				t.faults[name]++
			}
		}
		for _, signal := range trial.signals {
			t.faults["signal: "+signal.String()]++
		}
		t.subjects[trial.name].add(trial)
	}
}

func (s *score) add(t *trial) {
	s.undone += t.undone
	s.blackouts += t.blackouts
	if t.loss() == lossless {
		s.lossless++
	}
	if t.cannotHeal() {
		s.cannotHeal++
	}
	for _, stream := range t.judged {
		for _, e := range stream.events {
			if s.events++; e.Inferred {
				s.inferred++
			}
		}
	}
}

func (c *campaign) summary() string {
	var b strings.Builder
	t := &c.totals
	fmt.Fprintf(&b, "seed %d: %v, %d rounds, %d faults, %d writes; the longest recovery took %v, and the worst lag was %v\n",
		c.seed, time.Since(c.began).Round(time.Second), t.rounds, t.fired(), c.world.writes,
		t.longestRecovery.Round(time.Millisecond), t.worstLag.Round(time.Millisecond))
	for _, name := range slices.Sorted(maps.Keys(t.faults)) {
		fmt.Fprintf(&b, "%6d %s\n", t.faults[name], name)
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "subject\tevents\tinferred\tundone by a crash\tlossless rounds\tunhealable rounds\tblackouts reported\tearly\tlate")
	for _, subject := range c.subjects {
		s := t.subjects[subject.name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t", subject.name, s.events, s.inferred, s.undone, s.lossless, s.cannotHeal, s.blackouts)
		if subject.usage == nil {
			fmt.Fprintln(table, "-\t-")
			continue
		}
		early, late := trend(subject.usage)
		fmt.Fprintf(table, "%v\t%v\n", early, late)
	}
	table.Flush()
	return b.String()
}

// report has all that is known of the subjects that failed, and a little of the others.
func (c *campaign) report(r *round, err error) string {
	var b strings.Builder
	fmt.Fprintf(&b, "seed %d, round %d: %v\nreplay it with SOAK='-seed %d'\n", c.seed, r.round, err, c.seed)
	fmt.Fprintf(&b, "the faults were from %s to %s:\n%v", clock(r.From), clock(r.To), r.schedule)
	for _, t := range r.trials {
		if t.failure == nil {
			t.locked(func() { section(&b, t.name+": the end of its log", t.log[max(0, len(t.log)-5):]) })
			continue
		}
		fmt.Fprintf(&b, "=== %s FAILED: %v\n", t.name, t.failure)
		for _, resource := range t.resources {
			section(&b, "the writes to "+resource, c.world.rounds[resource].Written)
			var events []string
			for _, e := range t.stream(resource).events {
				events = append(events, fmt.Sprintf("%s %v id=%.8s initial=%t inferred=%t last=%t %.8s",
					clock(e.At), e.Change, e.ID, e.Initial, e.Inferred, e.BeforeCrash, e.AlertKey))
			}
			section(&b, "the events of "+resource, events)
		}
		t.locked(func() {
			var requests []string
			for _, request := range t.requests {
				requests = append(requests, describe(request))
			}
			slices.Sort(requests)
			section(&b, "its requests", requests)
			section(&b, "the end of its log", t.log[max(0, len(t.log)-300):])
		})
	}
	return b.String()
}

func section[T any](b *strings.Builder, title string, items []T) {
	fmt.Fprintf(b, "--- %s\n", title)
	for i, item := range items {
		fmt.Fprintf(b, "%3d %v\n", i, item)
	}
}

func describe(r faults.Request) string {
	query := maps.Clone(r.Query)
	delete(query, "labelSelector")
	delete(query, "allowWatchBookmarks")
	return fmt.Sprintf("%s conn %d %s %s?%s: %d, %d events up to %q, error %d, ended by %s after %v %v",
		clock(r.Start), r.Connection, r.Verb, r.Path[strings.LastIndex(r.Path, "/")+1:], query.Encode(),
		r.Status, r.Events, r.LastResourceVersion, r.ErrorCode, r.EndedBy, r.End.Sub(r.Start).Round(time.Millisecond), r.Faults)
}
