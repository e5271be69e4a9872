package proxy

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const (
	// maxTracked bounds the bytes for a client that never repeats a watch. That is about 10,000 watches.
	maxTracked = 10 << 20

	// trackedCost is about what a watch takes, beside the bytes of its request.
	trackedCost = 768
)

// abandonDetector notices a watch that the client should have open, and has not. No proxy can open
// it, but it can report it.
//
// This file keeps the time of each watch. abandoned_check.go asks the server whether a closed one
// would work, expected.go adds those that were never opened, standby.go stops the time of a
// standby, runs.go finds where a run of the client begins, and restart.go decides whether to ask
// for a restart.
type abandonDetector struct {
	healer   *Healer
	after    time.Duration // Config.AbandonAfter
	restarts chan struct{}

	mu       sync.Mutex
	watches  map[watchKey]*trackedWatch
	lists    map[watchKey]int // under way
	expected map[schema.GroupResource]*expectation
	election election

	hasRequested  bool                  // in any run
	firstRequests map[requestKey]string // of this run, each with its connection
	refusedToken  *string               // see tokenAnswered
}

func newAbandonDetector(h *Healer) *abandonDetector {
	return &abandonDetector{
		healer: h, after: h.config.AbandonAfter, restarts: make(chan struct{}, 1),
		watches: map[watchKey]*trackedWatch{}, lists: map[watchKey]int{}, expected: map[schema.GroupResource]*expectation{},
		firstRequests: map[requestKey]string{},
	}
}

// watchKey is equal for a watch and its reopening.
type watchKey struct {
	resource                  schema.GroupResource
	namespace, labels, fields string
	metadataOnly              bool
	first                     bool // it stands for any watch of an expected resource, until one is opened
}

func keyOf(c *clientRequest) watchKey {
	s := &c.selection
	return watchKey{resource: resourceOf(c), namespace: s.Namespace, labels: s.Labels, fields: s.Fields, metadataOnly: c.shape == metadata}
}

func (k watchKey) name() string { return stream.Name(k.resource.String(), k.namespace) }

type trackedWatch struct {
	key       watchKey
	selection api.Selection
	size      int           // of the request that selection comes from
	open      int           // requests under way
	lasted    time.Duration // the time for which it has been open, in all
	ended     time.Time
	since     time.Time // from when the time until AbandonAfter counts
	listed    bool      // a list has moved since once
	checked   time.Time // when the server was last asked about it
	unserved  bool      // its answer was that the watch would not work
	abandoned time.Time // zero unless it is
	expiry    expiry
}

// reset begins the watch's time again.
func (w *trackedWatch) reset() {
	now := time.Now()
	*w = trackedWatch{key: w.key, selection: w.selection, size: w.size, open: w.open, lasted: w.lasted, expiry: w.expiry, ended: now, since: now}
}

// watching notes an attempt to watch, until ended is called. One that is refused
// counts too: the client is still trying.
func (d *abandonDetector) watching(c clientRequest) (ended func()) {
	key, token, began := keyOf(&c), tokenOf(&c.selection), time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.watches[key]
	if w == nil {
		w = d.track(key, c.size)
	}
	if w.expiry.times > 0 && w.expiry.version == c.version {
		return d.retryingExpired(w)
	}
	w.expiry = expiry{}
	if !d.isRefused(token) {
		d.logReopened(w)
		w.reset()
	}
	w.selection, w.size = c.selection, c.size
	w.open++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if !d.isRefused(token) {
			w.reset()
		}
		w.open--
		w.lasted += time.Since(began)
		d.noteLasted(w)
	}
}

// track adds a watch that was never seen before. It takes the place of those that have ended
// with other selectors. It needs the mutex.
func (d *abandonDetector) track(key watchKey, size int) *trackedWatch {
	maps.DeleteFunc(d.watches, func(old watchKey, w *trackedWatch) bool {
		replaced := w.open == 0 && old.resource == key.resource && (old.first || old.namespace == key.namespace || key.namespace == "")
		if replaced {
			d.logReopened(w)
		}
		return replaced
	})
	w := &trackedWatch{key: key}
	w.reset()
	if d.makeRoom(size) || d.expected[key.resource] != nil && !d.tracks(key.resource) {
		d.watches[key] = w
	}
	return w
}

// makeRoom reports whether one more watch fits. If needed, it forgets the closed ones that are not
// expected: first those that the server does not serve or that hardly lasted. It needs the mutex.
func (d *abandonDetector) makeRoom(size int) bool {
	fits := func() bool {
		all := trackedCost + size
		for _, w := range d.watches {
			all += trackedCost + w.size
		}
		return all <= maxTracked
	}
	for _, lastedToo := range []bool{false, true} {
		if fits() {
			return true
		}
		maps.DeleteFunc(d.watches, func(key watchKey, w *trackedWatch) bool {
			return w.open == 0 && d.expected[key.resource] == nil && (lastedToo || w.unserved || w.lasted < time.Second)
		})
	}
	return fits()
}

func (d *abandonDetector) logReopened(w *trackedWatch) {
	if !w.abandoned.IsZero() {
		d.healer.config.Logger.Info("abandoned watch is open again", "stream", w.key.name())
	}
}

// listing notes a list, which a client waits for before it watches. Only the first
// successful list gives it more time, since it may be polling.
func (d *abandonDetector) listing(c clientRequest) (ended func(succeeded bool)) {
	keys := []watchKey{keyOf(&c), {resource: resourceOf(&c), first: true}}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		d.lists[key]++
	}
	return func(succeeded bool) {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, key := range keys {
			if d.lists[key]--; d.lists[key] == 0 {
				delete(d.lists, key)
			}
			w := d.watches[key]
			if w != nil && succeeded {
				w.expiry = expiry{}
			}
			if w != nil && w.open == 0 && !d.isRefused(tokenOf(&c.selection)) && (!succeeded || !w.listed || c.token != "") {
				w.since, w.listed = time.Now(), w.listed || succeeded
			}
		}
	}
}

// busy reports whether the client has the watch open, or waits for its list. It needs the mutex.
func (d *abandonDetector) busy(w *trackedWatch) bool { return w.open+d.lists[w.key] > 0 }

// checked takes the server's answer about a closed watch, and returns how long the client has
// left to open it.
func (d *abandonDetector) checked(key watchKey, served bool) (left time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.watches[key]
	if w == nil || d.busy(w) {
		return 0
	}
	if w.unserved || w.checked.IsZero() && time.Since(w.since) > d.after/2 {
		w.since = time.Now() // The resource may be served only since this moment.
	}
	w.checked, w.unserved = time.Now(), !served
	left = d.after - time.Since(w.since)
	switch {
	case served && left > 0:
		return left
	case served:
		d.abandon(w)
	case d.expected[key.resource] == nil && time.Since(w.ended) > time.Hour:
		delete(d.watches, key)
	}
	return 0
}

// abandon needs the mutex.
func (d *abandonDetector) abandon(w *trackedWatch) {
	log, after := d.healer.config.Logger, time.Since(w.ended).Round(time.Second)
	expected := d.expected[w.key.resource] != nil
	d.healer.counters.Of(w.key.resource).Add(func(c *stream.Counts) { c.Abandoned++ })
	if w.key.first {
		log.Warn("expected resource is not watched", "stream", w.key.name(), "error", d.explain(w))
	} else {
		log.Warn("watch was abandoned by the client", "stream", w.key.name(), "after", after, "expected", expected)
	}
	if !expected {
		delete(d.watches, w.key)
		return
	}
	w.abandoned = time.Now()
	d.askForRestart(w)
}

// explain says what is wrong with an abandoned watch, and the likely causes if any are known.
func (d *abandonDetector) explain(w *trackedWatch) error {
	err := fmt.Errorf("the client's watch of %s ended %v ago, and it has not opened another", w.key.name(), time.Since(w.ended).Round(time.Second))
	if w.key.first {
		err = fmt.Errorf("the client has opened no watch of %s, which has been served for %v", w.key.name(), time.Since(w.since).Round(time.Second))
	}
	if w.expiry.times > 1 {
		err = fmt.Errorf("the client keeps asking for an expired version of %s, and does not list after the 410", w.key.name())
	}
	for _, cause := range d.healer.unprotected.clientProblems() {
		err = fmt.Errorf("%w; %w", err, cause.Err)
	}
	return err
}

// abandoned returns the expected watches that are abandoned.
func (d *abandonDetector) abandoned() (all []Problem) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, w := range d.watches {
		if !w.abandoned.IsZero() {
			all = append(all, Problem{
				Status:    stream.Status{Name: key.name(), Resource: w.selection.Resource, Namespace: key.namespace, Since: w.ended, Err: d.explain(w)},
				Abandoned: true, FailsLivez: d.restartMayHelp(w) || !d.hasRequested,
			})
		}
	}
	return all
}
