// Package abandon notices a watch that the proxy's client should have open, and has not. No proxy
// can open it, but it can report it.
//
// Each closed watch has a time, and is abandoned when that reaches [Config.After]. The client's
// requests begin the time again (requests.go). It runs only while the server would serve the watch
// (check.go). An expected resource has such a time before its first watch too (expected.go), and the
// client may be restarted for it (restart.go).
package abandon

import (
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

const (
	// maxTracked bounds the bytes for a client that never repeats a watch. That is about 10,000 watches.
	maxTracked = 10 << 20

	// trackedCost is about what a watch takes, beside the bytes of its request.
	trackedCost = 768
)

// Config describes a [Detector]. Every field must be set.
type Config struct {
	After        time.Duration
	CheckTimeout time.Duration

	Client    *api.Client
	Discovery *discovery.Cache
	Counters  *stream.CounterTable
	Logger    *slog.Logger

	// Explain adds the likely causes to the error about a missing watch.
	Explain func(error) error

	// Hidden reports whether the client's last reading of discovery lacked a resource that exists.
	Hidden func(schema.GroupResource) bool
}

// Detector follows the watches of one client. It calls the functions of its Config with its mutex held.
type Detector struct {
	config   Config
	restarts chan struct{}

	mu           sync.Mutex
	watches      map[key]*watch
	lists        map[key]int // under way
	expected     map[schema.GroupResource]*expectation
	standbyUntil time.Time
}

// New returns a Detector, which finds nothing until [Detector.Run] is called.
func New(config Config) *Detector {
	return &Detector{
		config: config, restarts: make(chan struct{}, 1),
		watches: map[key]*watch{}, lists: map[key]int{}, expected: map[schema.GroupResource]*expectation{},
	}
}

// key is equal for a watch and its reopening.
type key struct {
	resource                  schema.GroupResource
	namespace, labels, fields string
	metadataOnly              bool
	first                     bool // it stands for any watch of an expected resource, until one is opened
}

func (k key) name() string { return stream.Name(k.resource.String(), k.namespace) }

type watch struct {
	key      key
	request  Request       // the last
	open     int           // attempts under way
	accepted bool          // by the server, at any time
	lasted   time.Duration // the time for which it has been open, in all
	refusal  int           // the status with which the last attempt was refused, or 0
	retryAt  time.Time     // until when the server has asked an attempt to wait
	clock

	openAsStandby time.Time // since when each call of [Detector.StandBy] has found it open, or zero
	inAnyRole     bool      // that has lasted for [Config.After]
}

// clock is what is known of a watch since its time last began.
type clock struct {
	ended     time.Time
	since     time.Time // from when the time counts
	lists     int       // that the client has begun with success
	checked   time.Time // when the server was last asked about it
	unserved  bool      // its answer was that the watch would not work
	abandoned bool
}

func newClock() clock { return clock{ended: time.Now(), since: time.Now()} }

// track returns the entry of a watch. A new one takes the place of those that have ended with other
// selectors. It needs the mutex.
func (d *Detector) track(r *Request) *watch {
	k := r.key()
	if w := d.watches[k]; w != nil {
		return w
	}
	maps.DeleteFunc(d.watches, func(old key, w *watch) bool {
		samePlace := old.first || old.namespace == k.namespace || k.namespace == ""
		replaced := w.open == 0 && old.resource == k.resource && samePlace
		if replaced {
			d.logReopened(w)
		}
		return replaced
	})
	w := &watch{key: k}
	if d.makeRoom(r.Size) || d.expected[k.resource] != nil && !d.has(k.resource, anyWatch) {
		d.watches[k] = w
	}
	return w
}

// has reports whether some watch of a resource matches. It needs the mutex.
func (d *Detector) has(resource schema.GroupResource, match func(*watch) bool) bool {
	for k, w := range d.watches {
		if k.resource == resource && match(w) {
			return true
		}
	}
	return false
}

func anyWatch(*watch) bool { return true }

// makeRoom reports whether one more watch fits. If needed, it forgets the closed ones that are not
// expected: first those that the server does not serve or that hardly lasted. It needs the mutex.
func (d *Detector) makeRoom(size int) bool {
	fits := func() bool {
		all := trackedCost + size
		for _, w := range d.watches {
			all += trackedCost + w.request.Size
		}
		return all <= maxTracked
	}
	for _, lastedToo := range []bool{false, true} {
		if fits() {
			return true
		}
		maps.DeleteFunc(d.watches, func(k key, w *watch) bool {
			return w.open == 0 && d.expected[k.resource] == nil && (lastedToo || w.unserved || w.lasted < time.Second)
		})
	}
	return fits()
}

func (d *Detector) logReopened(w *watch) {
	if w.abandoned {
		d.config.Logger.Info("abandoned watch is open again", "stream", w.key.name())
	}
}

// abandon needs the mutex.
func (d *Detector) abandon(w *watch) {
	log, expected := d.config.Logger, d.expected[w.key.resource] != nil
	d.config.Counters.Of(w.key.resource).Add(func(c *stream.Counts) { c.Abandoned++ })
	if w.key.first {
		log.Warn("expected resource is not watched", "stream", w.key.name(), "error", d.explain(w))
	} else {
		log.Warn("watch was abandoned by the client", "stream", w.key.name(), "after", ago(w.ended), "expected", expected)
	}
	if !expected {
		delete(d.watches, w.key)
		return
	}
	w.abandoned = true
	d.askForRestart(w)
}

func (d *Detector) explain(w *watch) error {
	err := fmt.Errorf("the client's watch of %s ended %v ago, and it has not opened another", w.key.name(), ago(w.ended))
	if w.key.first {
		err = fmt.Errorf("the client has opened no watch of %s, which has been served for %v", w.key.name(), ago(w.since))
	}
	switch w.refusal {
	case 0:
	case expired:
		err = fmt.Errorf("%w; it asks for an expired version, and does not list after the 410", err)
	default:
		err = fmt.Errorf("%w; the server has refused its last request with %d", err, w.refusal)
	}
	return d.config.Explain(err)
}

func ago(t time.Time) time.Duration { return time.Since(t).Round(time.Second) }

// Abandoned returns the expected watches that are abandoned.
func (d *Detector) Abandoned() (all []stream.Status) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for k, w := range d.watches {
		if w.abandoned {
			all = append(all, stream.Status{Name: k.name(), Resource: w.request.Selection.Resource, Namespace: k.namespace, Since: w.ended, Err: d.explain(w)})
		}
	}
	return all
}
