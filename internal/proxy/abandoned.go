package proxy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// checksPerPeriod is how often the server is asked about a missing watch's resource,
	// within AbandonAfter, if the budget allows.
	checksPerPeriod = 6

	// maxTrackedWatches bounds the memory for a client that never repeats a watch.
	maxTrackedWatches = 10_000
)

// abandonDetector notices a watch that has ended and was not opened again. No proxy can reopen
// it, but it can report it.
type abandonDetector struct {
	healer       *Healer
	abandonments chan struct{}

	notBefore map[watchKey]time.Time // the next check of a resource in a namespace, as the server has asked

	mu       sync.Mutex
	watches  map[watchKey]*trackedWatch
	expected map[schema.GroupResource]bool
}

// watchKey is equal for a watch and its reopening.
type watchKey struct {
	resource                  schema.GroupResource
	namespace, labels, fields string
	metadataOnly              bool
}

type trackedWatch struct {
	clientRequest clientRequest
	open, lists   int // requests under way
	ended         time.Time
	since         time.Time // from when the time until AbandonAfter counts
	checked       time.Time // when the server was last asked about it
	unserved      bool      // its answer was that the watch would not work
	listed        bool      // a list has restarted that time once
	abandoned     bool
}

func keyOf(c *clientRequest) watchKey {
	s := &c.selection
	return watchKey{resourceOf(c), s.Namespace, s.Labels, s.Fields, c.shape == metadata}
}

func newAbandonDetector(h *Healer) *abandonDetector {
	return &abandonDetector{
		healer: h, abandonments: make(chan struct{}, 1), notBefore: map[watchKey]time.Time{},
		watches: map[watchKey]*trackedWatch{}, expected: map[schema.GroupResource]bool{},
	}
}

// watching notes an attempt to watch, until ended is called. One that is refused
// counts too: the client is still trying.
func (d *abandonDetector) watching(c clientRequest) (ended func()) {
	key := keyOf(&c)
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.watches[key]
	if w == nil {
		// A watch that was never seen before may take the place of one that has
		// just ended, with other selectors.
		maps.DeleteFunc(d.watches, func(old watchKey, w *trackedWatch) bool {
			return w.open == 0 && old.resource == key.resource && (old.namespace == key.namespace || key.namespace == "")
		})
		if w = new(trackedWatch); len(d.watches) < maxTrackedWatches {
			d.watches[key] = w
		}
	}
	if w.abandoned {
		d.healer.config.Logger.Info("abandoned watch is open again", "stream", c.name())
	}
	*w = trackedWatch{clientRequest: c, open: w.open + 1, lists: w.lists}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		w.open--
		w.ended, w.since = time.Now(), time.Now()
	}
}

// listing notes a list, which a client waits for before it watches again. Only the first
// successful list gives it more time, since it may be polling.
func (d *abandonDetector) listing(c clientRequest) (ended func(succeeded bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := cmp.Or(d.watches[keyOf(&c)], new(trackedWatch))
	w.lists++
	return func(succeeded bool) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if w.lists--; w.open == 0 && (!succeeded || !w.listed || c.token != "") {
			w.since, w.listed = time.Now(), w.listed || succeeded
		}
	}
}

func (d *abandonDetector) run(ctx context.Context) {
	after := d.healer.config.AbandonAfter
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, q := range d.healer.config.Expect {
		wg.Go(func() { d.resolve(ctx, q) })
	}
	for wait := after / checksPerPeriod; backoff.Sleep(ctx, wait) == nil; {
		d.healer.snapshots.expire(time.Now())

		wait = after / checksPerPeriod
		maps.DeleteFunc(d.notBefore, func(_ watchKey, t time.Time) bool { return !time.Now().Before(t) })
		served := map[watchKey]bool{}
		began := time.Now()
		for _, w := range d.missing() {
			key := keyOf(&w.clientRequest)
			place := watchKey{resource: key.resource, namespace: key.namespace}
			if _, asked := served[place]; !asked {
				if time.Since(began) > after/checksPerPeriod {
					wait = 0 // The budget is short, and a more urgent watch may have ended meanwhile.
					break
				}
				served[place] = d.served(ctx, place, w.clientRequest.selection)
			}
			if left := d.checkAbandoned(key, served[place]); left > 0 {
				wait = min(wait, max(left, after/(4*checksPerPeriod)))
			}
		}
	}
}

// missing returns copies of the watches that have been closed for a moment, in the order in
// which to check them: first the expected ones that could work, oldest first, and then the
// others in turn.
func (d *abandonDetector) missing() (missing []trackedWatch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var others []trackedWatch
	for key, w := range d.watches {
		switch {
		case w.open+w.lists > 0 || w.abandoned || time.Since(w.ended) < d.healer.config.AbandonAfter/checksPerPeriod:
		case d.expected[key.resource] && !w.unserved:
			missing = append(missing, *w)
		default:
			others = append(others, *w)
		}
	}
	slices.SortFunc(missing, func(a, b trackedWatch) int { return cmp.Or(a.ended.Compare(b.ended), b.checked.Compare(a.checked)) })
	slices.SortFunc(others, func(a, b trackedWatch) int { return a.checked.Compare(b.checked) })
	return append(missing, others...)
}

// served reports whether the client's watch would work, if it made it now.
func (d *abandonDetector) served(ctx context.Context, place watchKey, s api.Selection) bool {
	const queue = "abandoned watches"
	client := d.healer.client
	if time.Now().Before(d.notBefore[place]) || client.Budget().Wait(ctx, queue) != nil {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, d.healer.config.MaxSilence/3)
	defer cancel()
	s.Media = api.Metadata
	resp, err := client.Do(limited, s.Probe().Watch("", time.Second))
	if err != nil {
		d.notBefore[place] = time.Now().Add(api.RetryAfter(err))
		return false
	}
	resp.Close()
	return s.Namespace == "" || client.Budget().Wait(ctx, queue) == nil && !d.healer.discovery.NamespaceMissing(ctx, s.Namespace)
}

// checkAbandoned returns how long a watch has left to come back.
func (d *abandonDetector) checkAbandoned(key watchKey, served bool) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.watches[key]
	if w == nil || w.open+w.lists > 0 {
		return 0
	}
	after, expected := d.healer.config.AbandonAfter, d.expected[key.resource]
	// The resource may be served only since this moment.
	if w.unserved || w.checked.IsZero() && time.Since(w.since) > after/2 {
		w.since = time.Now()
	}
	if w.checked, w.unserved = time.Now(), !served; !served {
		if !expected && time.Since(w.ended) > time.Hour {
			delete(d.watches, key)
		}
		return 0
	}
	if left := after - time.Since(w.since); left > 0 {
		return left
	}

	w.abandoned = true
	d.healer.counters.Of(key.resource).Add(func(c *stream.Counts) { c.Abandoned++ })
	d.healer.config.Logger.Warn("watch was abandoned by the client", "stream", w.clientRequest.name(), "after", time.Since(w.ended).Round(time.Second), "expected", expected)
	if expected {
		select {
		case d.abandonments <- struct{}{}:
		default:
		}
	} else {
		delete(d.watches, key)
	}
	return 0
}

// resolve waits for an expected resource.
func (d *abandonDetector) resolve(ctx context.Context, q discovery.Query) {
	finder := d.healer.discovery.Finder(q, discovery.Type{}, api.Selection{}, func() []string { return nil })
	for warned := false; ctx.Err() == nil; {
		r, err := finder.Find(ctx)
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.expected[r.GroupResource()] = true
			return
		}
		if ctx.Err() == nil && api.CauseOf(err) != api.Unreachable && !warned {
			warned = true
			d.healer.config.Logger.Warn("expected resource is not found yet", "resource", q.String(), "error", err)
		}
		_ = backoff.Sleep(ctx, 100*time.Millisecond) // The loop ends with ctx.
	}
}

// Abandoned returns the expected watches that are abandoned, by name. Err says so.
func (h *Healer) Abandoned() []stream.Status {
	d := h.detector
	d.mu.Lock()
	defer d.mu.Unlock()
	var all []stream.Status
	for key, w := range d.watches {
		if w.abandoned {
			all = append(all, stream.Status{
				Name: w.clientRequest.name(), Resource: w.clientRequest.selection.Resource, Namespace: key.namespace, Since: w.ended,
				Err: fmt.Errorf("the client's watch of %s ended %v ago, and it has not opened another", w.clientRequest.name(), time.Since(w.ended).Round(time.Second)),
			})
		}
	}
	slices.SortFunc(all, byName)
	return all
}

// Abandonments is signalled when an expected watch is abandoned.
func (h *Healer) Abandonments() <-chan struct{} { return h.detector.abandonments }

// ForgetClient forgets all watches, for a client that has been started again: nothing is
// expected of it before its first watch.
func (h *Healer) ForgetClient() {
	d := h.detector
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.watches)
	select {
	case <-d.abandonments:
	default:
	}
}
