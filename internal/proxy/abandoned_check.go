package proxy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// checksPerPeriod is how often the server is asked about a closed watch's resource,
	// within AbandonAfter, if the budget allows.
	checksPerPeriod = 6

	checkQueue = "abandoned watches" // in the budget
)

// checker asks the server whether the closed watches would work.
type checker struct {
	*abandonDetector
	interval  time.Duration
	notBefore map[watchKey]time.Time // the next check of a resource in a namespace, as the server has asked
}

func (d *abandonDetector) checkClosedWatches(ctx context.Context) {
	c := checker{d, d.after / checksPerPeriod, map[watchKey]time.Time{}}
	for wait := c.interval; backoff.Sleep(ctx, wait) == nil; wait = c.checkAll(ctx) {
		d.healer.snapshots.expire(time.Now())
	}
}

// checkAll returns how long to wait before the next time.
func (c checker) checkAll(ctx context.Context) (wait time.Duration) {
	maps.DeleteFunc(c.notBefore, func(_ watchKey, t time.Time) bool { return !time.Now().Before(t) })
	wait, began := c.interval, time.Now()
	served := map[watchKey]bool{}
	for _, w := range c.closed() {
		place := watchKey{resource: w.key.resource, namespace: w.key.namespace}
		if _, asked := served[place]; !asked {
			if time.Since(began) > c.interval {
				return 0 // The budget is short, and a more urgent watch may have ended meanwhile.
			}
			served[place] = c.served(ctx, place, &w)
		}
		if left := c.checked(w.key, served[place]); left > 0 {
			wait = min(wait, max(left, c.interval/4))
		}
	}
	return wait
}

// closed returns copies of the watches that have been closed for a moment, in the order in
// which to check them: first the expected ones that could work, oldest first, and then the
// others in turn.
func (c checker) closed() []trackedWatch {
	c.mu.Lock()
	defer c.mu.Unlock()
	var urgent, others []trackedWatch
	for key, w := range c.watches {
		switch {
		case c.busy(w) || !w.abandoned.IsZero() || time.Since(w.ended) < c.interval:
		case c.expected[key.resource] != nil && !w.unserved:
			urgent = append(urgent, *w)
		default:
			others = append(others, *w)
		}
	}
	slices.SortFunc(urgent, func(a, b trackedWatch) int { return cmp.Or(a.ended.Compare(b.ended), b.checked.Compare(a.checked)) })
	slices.SortFunc(others, func(a, b trackedWatch) int { return a.checked.Compare(b.checked) })
	return append(urgent, others...)
}

// served reports whether the client could watch, if it tried now.
func (c checker) served(ctx context.Context, place watchKey, w *trackedWatch) bool {
	budget, s := c.healer.client.Budget(), c.withoutRefusedToken(w.selection)
	if time.Now().Before(c.notBefore[place]) || budget.Wait(ctx, checkQueue) != nil {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, c.healer.config.MaxSilence/3)
	defer cancel()
	s.Media = api.Metadata
	resp, err := c.healer.client.Do(limited, s.Probe().Watch("", time.Second))
	if err == nil {
		resp.Close()
		return s.Namespace == "" || budget.Wait(ctx, checkQueue) == nil && !c.healer.discovery.NamespaceMissing(ctx, s.Namespace)
	}
	c.notBefore[place] = time.Now().Add(api.RetryAfter(err))
	switch cause := api.CauseOf(err); {
	case cause == api.Unauthorized && s.Extra.Header["Authorization"] != nil:
		// The token of the last watch has expired. The client could read the Pod's present one.
		w.selection.Extra.Header = nil
		return c.served(ctx, place, w)
	case cause == api.Forbidden && w.key.first:
		// The client may have rights in some namespace, and it has not said in which.
		return c.listed(ctx, s.Resource.GroupVersionResource)
	case cause == api.Unauthorized && tokenOf(&s) != "":
		c.tokenAnswered(tokenOf(&s), true)
	case cause == api.NotFound && s.Resource.Group != "" && c.expects(place.resource):
		// A new run of the client could find it at another version.
		return budget.Wait(ctx, checkQueue) == nil && slices.ContainsFunc(c.healer.discovery.Versions(ctx, s.Resource.Group), func(gv schema.GroupVersion) bool {
			return gv.Version != s.Resource.Version && c.listed(ctx, gv.WithResource(s.Resource.Resource))
		})
	}
	return false
}

func (c checker) listed(ctx context.Context, r schema.GroupVersionResource) bool {
	return c.healer.client.Budget().Wait(ctx, checkQueue) == nil && c.healer.discovery.Lists(ctx, r)
}
