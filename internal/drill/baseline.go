package drill

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// settleTime is how long no new watch must have appeared for the client to have shown them all.
const settleTime = 2 * time.Second

// A baseline is what the client does when nothing is wrong.
type baseline struct {
	drilled  []Watch
	copies   map[Watch]int  // of every watch, drilled or not: how many are open at once
	seen     map[Watch]bool // also those that did not last
	untested []Untested
	groups   map[string]bool
	startup  time.Duration // until the last of them was stable
}

// runBaseline runs the client with no fault. With [ErrNoWatch], it still says what is untested.
func runBaseline(ctx context.Context, o Options) (baseline, error) {
	s, err := newSession(o, Drill{})
	if err != nil {
		return baseline{}, err
	}
	defer s.close(ctx)
	if err := s.startClient(ctx); err != nil {
		return baseline{}, err
	}

	base := baseline{copies: map[Watch]int{}, seen: map[Watch]bool{}}
	began, lastStable := time.Now(), map[Watch]time.Time{}
	v, err := s.until(ctx, func(v snapshot) bool {
		for w, n := range v.stableCopies() {
			if lastStable[w], base.seen[w] = v.now, true; n > base.copies[w] {
				base.copies[w], base.startup = n, v.now.Sub(began)
			}
		}
		age := v.now.Sub(began)
		return v.exited || age >= o.startPatience() || base.lacks(o.Resources) == "" && age >= base.startup+settleTime && v.probe.state != probeFails
	})
	if err != nil {
		return baseline{}, err
	}
	// A watch that served only the start is not expected to come back.
	maps.DeleteFunc(base.copies, func(w Watch, _ int) bool { return v.now.Sub(lastStable[w]) > stableAfter })
	base.untested = slices.Concat(s.traffic.untestedClients(), base.untestedWatches(v, o))
	if lack := base.lacks(o.Resources); v.exited || lack != "" {
		return base, fmt.Errorf("%w: %s", ErrNoWatch, base.whyNoWatch(v, lack, o.startPatience()))
	}
	if v.probe.state == probeFails {
		return base, fmt.Errorf("%w, although the command has had no fault for %v: %w", ErrProbeFails, o.startPatience(), v.probe.err)
	}
	base.groups = s.traffic.usedGroups()
	base.drilled = slices.DeleteFunc(base.watches(), func(w Watch) bool { return !o.selects(w) })
	return base, nil
}

// stableCopies counts the copies of each stable watch.
func (v snapshot) stableCopies() map[Watch]int {
	copies, open := map[Watch]int{}, map[Watch]int{}
	for _, r := range v.requests {
		if !isStable(r.Request, time.Time{}, v.now) {
			continue
		}
		w := watchOf(r.Request)
		if r.End.IsZero() { // one that has ended is not a copy of the one that follows it
			open[w]++
		}
		copies[w] = max(open[w], 1)
	}
	return copies
}

func (b baseline) watches() []Watch {
	return slices.SortedFunc(maps.Keys(b.copies), byName)
}

func byName(a, b Watch) int { return cmp.Compare(a.String(), b.String()) }

// lacks says what is still to be seen, or nothing.
func (b baseline) lacks(resources []string) string {
	all := b.watches()
	if len(all) == 0 {
		return "kept no watch open"
	}
	for _, resource := range resources {
		if !slices.ContainsFunc(all, func(w Watch) bool { return w.isOf(resource) }) {
			return fmt.Sprintf("watched %s, but not %q,", Join(all), resource)
		}
	}
	return ""
}

func (b baseline) whyNoWatch(v snapshot, lack string, patience time.Duration) string {
	why := fmt.Sprintf("the command %s in %v", lack, patience)
	if v.exited {
		why = fmt.Sprintf("the command exited with status %d before any fault", v.status)
	}
	for _, u := range b.untested {
		if u.Cause != Refused {
			why += "; " + u.Message
		}
	}
	if len(v.requests) == 0 {
		return why
	}
	switch last := v.requests[len(v.requests)-1]; {
	case last.Status == http.StatusBadGateway:
		return why + "; the API server cannot be reached"
	case last.Status >= http.StatusBadRequest:
		return fmt.Sprintf("%s; the server answered %d to its last request, for %s", why, last.Status, last.Path)
	}
	return why
}

// unrelatedGroups returns groups that every cluster has, and that the client does not use.
func (b baseline) unrelatedGroups() []string {
	// The first is a last resort: with no group at all, the whole of discovery would fail.
	return append([]string{"unrelated.invalid"}, slices.DeleteFunc([]string{"apps", "autoscaling", "batch", "policy"}, func(group string) bool { return b.groups[group] })...)
}

// total counts every copy of every watch.
func (b baseline) total() (n int) {
	for _, copies := range b.copies {
		n += copies
	}
	return n
}

// Join names watches in a sentence.
func Join(watches []Watch) string {
	names := make([]string, len(watches))
	for i, w := range watches {
		names[i] = w.String()
	}
	return strings.Join(names, ", ")
}
