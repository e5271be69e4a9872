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

// lull is how long no new watch must have appeared for the client to have shown them all.
const lull = 2 * time.Second

// A survey is what the client does when nothing is wrong.
type survey struct {
	drilled []Watch
	copies  map[Watch]int // of every watch, drilled or not: how many are open at once
	groups  map[string]bool
	startup time.Duration // until the last of them held
}

// scout runs the client with no fault.
func scout(ctx context.Context, o Options) (survey, error) {
	s, err := newStage(o, Drill{})
	if err != nil {
		return survey{}, err
	}
	defer s.close(ctx)
	if err := s.launch(); err != nil {
		return survey{}, err
	}

	seen := survey{copies: map[Watch]int{}}
	began, lastHeld := time.Now(), map[Watch]time.Time{}
	v, err := s.until(ctx, func(v view) bool {
		for w, n := range v.holding() {
			if lastHeld[w] = v.now; n > seen.copies[w] {
				seen.copies[w], seen.startup = n, v.now.Sub(began)
			}
		}
		age := v.now.Sub(began)
		return v.exited || age >= o.Patience || seen.lacks(o.Resources) == "" && age >= seen.startup+lull
	})
	if err != nil {
		return survey{}, err
	}
	// A watch that served only the start is not expected to come back.
	maps.DeleteFunc(seen.copies, func(w Watch, _ int) bool { return v.now.Sub(lastHeld[w]) > steady })
	if lack := seen.lacks(o.Resources); v.exited || lack != "" {
		return survey{}, fmt.Errorf("%w: %s", ErrNoWatch, v.whyNoWatch(lack, o.Patience))
	}
	seen.groups = s.traffic.usedGroups()
	seen.drilled = slices.DeleteFunc(seen.watches(), func(w Watch) bool {
		return len(o.Resources) > 0 && !slices.ContainsFunc(o.Resources, w.isOf)
	})
	return seen, nil
}

// holding counts the copies of each watch that holds.
func (v view) holding() map[Watch]int {
	copies, open := map[Watch]int{}, map[Watch]int{}
	for _, r := range v.requests {
		if !holds(r.Request, time.Time{}, v.now) {
			continue
		}
		w := watchOf(r.Request)
		if r.End.IsZero() { // one that has ended is no copy of the one that follows it
			open[w]++
		}
		copies[w] = max(open[w], 1)
	}
	return copies
}

func (s survey) watches() []Watch {
	return slices.SortedFunc(maps.Keys(s.copies), func(a, b Watch) int { return cmp.Compare(a.String(), b.String()) })
}

// lacks says what is still to be seen, or nothing.
func (s survey) lacks(resources []string) string {
	all := s.watches()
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

func (v view) whyNoWatch(lack string, patience time.Duration) string {
	why := fmt.Sprintf("the command %s in %v", lack, patience)
	if v.exited {
		why = fmt.Sprintf("the command exited with status %d before any fault", v.status)
	}
	if len(v.requests) == 0 {
		return why + "; it asked nothing of the proxy, so check that it reads KUBECONFIG"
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
func (s survey) unrelatedGroups() []string {
	// The first is a last resort: with no group at all, the whole of discovery would fail.
	return append([]string{"unrelated.invalid"}, slices.DeleteFunc([]string{"apps", "autoscaling", "batch", "policy"}, func(group string) bool { return s.groups[group] })...)
}

// total counts every copy of every watch.
func (s survey) total() (n int) {
	for _, copies := range s.copies {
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
