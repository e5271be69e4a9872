package abandon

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
	// within Config.After, if the budget allows.
	checksPerPeriod = 6

	checkQueue = "abandoned watches" // in the budget

	// forgetUnserved is how long a watch that cannot work is checked, unless it is expected.
	forgetUnserved = time.Hour
)

// checker asks the server whether the closed watches would work.
type checker struct {
	*Detector
	interval  time.Duration
	notBefore map[key]time.Time // the next check of a resource in a namespace, as the server has asked
}

// Run checks the closed watches until ctx ends.
func (d *Detector) Run(ctx context.Context) {
	c := checker{d, d.config.After / checksPerPeriod, map[key]time.Time{}}
	for wait := c.interval; backoff.Sleep(ctx, wait) == nil; {
		wait = c.checkAll(ctx)
	}
}

// checkAll returns how long to wait before the next time.
func (c checker) checkAll(ctx context.Context) (wait time.Duration) {
	maps.DeleteFunc(c.notBefore, func(_ key, t time.Time) bool { return !time.Now().Before(t) })
	wait, began := c.interval, time.Now()
	served := map[key]bool{}
	for _, w := range c.closed() {
		place := key{resource: w.key.resource, namespace: w.key.namespace, first: w.key.first}
		c.notBefore[place] = backoff.Later(c.notBefore[place], w.retryAt)
		if _, asked := served[place]; !asked {
			if time.Since(began) > c.interval {
				return 0 // The budget is short, and a more urgent watch may have ended meanwhile.
			}
			served[place] = c.served(ctx, place, w.request.Selection)
		}
		if left := c.record(w.key, served[place]); left > 0 {
			wait = min(wait, max(left, c.interval/4))
		}
	}
	return wait
}

// closed returns copies of the watches that have been closed for a moment, in the order in
// which to check them: first the expected ones that could work, oldest first, and then the
// others in turn.
func (c checker) closed() []watch {
	c.mu.Lock()
	defer c.mu.Unlock()
	var urgent, others []watch
	for k, w := range c.watches {
		switch {
		case c.busy(w) || w.abandoned || time.Since(w.ended) < c.interval:
		case c.expected[k.resource] != nil && !w.unserved:
			urgent = append(urgent, *w)
		default:
			others = append(others, *w)
		}
	}
	slices.SortFunc(urgent, func(a, b watch) int { return cmp.Or(a.ended.Compare(b.ended), b.checked.Compare(a.checked)) })
	slices.SortFunc(others, func(a, b watch) int { return a.checked.Compare(b.checked) })
	return append(urgent, others...)
}

// record takes the server's answer about a closed watch, and returns how long the client has
// left to open it.
func (c checker) record(k key, served bool) (left time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, expected := c.watches[k], c.expected[k.resource] != nil
	if w == nil || c.busy(w) {
		return 0
	}
	if w.unserved || w.checked.IsZero() && time.Since(w.since) > c.config.After/2 {
		w.since = time.Now() // The resource may be served only since this moment.
	}
	if expected && !w.inAnyRole && w.since.Before(c.standbyUntil) {
		w.since = c.standbyUntil
	}
	w.checked, w.unserved = time.Now(), !served
	left = c.config.After - time.Since(w.since)
	switch {
	case served && left > 0:
		return left
	case served:
		c.abandon(w)
	case !expected && time.Since(w.ended) > forgetUnserved:
		delete(c.watches, k)
	}
	return 0
}

// served reports whether the client could watch, if it tried now.
func (c checker) served(ctx context.Context, place key, s api.Selection) bool {
	if time.Now().Before(c.notBefore[place]) || !c.mayAsk(ctx) {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, c.config.CheckTimeout)
	defer cancel()
	s.Media = api.Metadata
	resp, err := c.config.Client.Do(limited, s.Probe().Watch("", time.Second))
	if err == nil {
		resp.Close()
		return s.Namespace == "" || c.mayAsk(ctx) && !c.config.Discovery.NamespaceMissing(ctx, s.Namespace)
	}
	c.notBefore[place] = time.Now().Add(api.RetryAfter(err))
	switch cause := api.CauseOf(err); {
	case cause == api.Unauthorized && s.Extra.Header["Authorization"] != nil:
		// The token of the last watch has expired. The client could read the Pod's present one.
		s.Extra.Header = nil
		return c.served(ctx, place, s)
	case cause == api.Forbidden && place.first:
		// The client may have rights in some namespace, and it has not said in which.
		return c.listed(ctx, s.Resource.GroupVersionResource)
	case cause == api.NotFound && s.Resource.Group != "" && c.Expects(place.resource):
		return c.listedAtAnotherVersion(ctx, s.Resource.GroupVersionResource) // A new run of the client could find it.
	}
	return false
}

func (c checker) listedAtAnotherVersion(ctx context.Context, r schema.GroupVersionResource) bool {
	return c.mayAsk(ctx) && slices.ContainsFunc(c.config.Discovery.Versions(ctx, r.Group), func(gv schema.GroupVersion) bool {
		return gv.Version != r.Version && c.listed(ctx, gv.WithResource(r.Resource))
	})
}

func (c checker) listed(ctx context.Context, r schema.GroupVersionResource) bool {
	return c.mayAsk(ctx) && c.config.Discovery.Lists(ctx, r)
}

// mayAsk waits for the budget, and reports false if ctx ends first.
func (c checker) mayAsk(ctx context.Context) bool {
	return c.config.Client.Budget().Wait(ctx, checkQueue) == nil
}
