package steadywatch

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/support/health"
)

// State names what a stream is doing.
type State string

// The states of a stream.
const (
	Resolving   State = "resolving"   // finding the resource on the server
	Listing     State = "listing"     // reading all objects
	Watching    State = "watching"    // reading changes
	BackingOff  State = "backing-off" // waiting to try again
	Abandoned   State = "abandoned"   // a Healer's client has not opened an expected watch, or not again
	Unprotected State = "unprotected" // a Healer passes a watch on unhealed, or its client does not get through
	Stopped     State = "stopped"     // Run has not begun, or has returned
)

// Status is a snapshot of one stream: one resource in one namespace scope.
type Status struct {
	// Name identifies the stream for people: `pods in "shop"`.
	Name string

	// Resource is zero in a placeholder for streams that have not started, as while
	// the spelling is being resolved.
	Resource schema.GroupVersionResource

	// Namespace is empty for all namespaces, and for a cluster-scoped resource.
	Namespace string

	State State

	// Live says that the stream has caught up once, that the server has shown
	// within MaxSilence, below, that it is serving it, and that events are being
	// accepted without too much Lag.
	Live bool

	// Synced says that the stream has caught up at least once in this Run.
	Synced bool

	// Since is when State or Live last changed. The routine renewal of a watch
	// is no change.
	Since time.Time

	// Err is the last failure, of the server, the handler, Flush or the Store.
	// If both the server and the receiving side are failing, it wraps both. It is
	// nil once the stream is live again.
	Err error

	// LastProof is when the server last showed that it is serving the stream.
	LastProof time.Time

	// AsOf is how new the stream's objects are: no earlier change is known to be missing.
	// It stands still from a failure until the stream has shown that it has caught up.
	// At first it is the time that was saved with the kept objects, or zero.
	AsOf time.Time

	// MaxSilence is how old LastProof may get while the stream is Live. It is
	// [Options.MaxSilence] or, where that would cost too many requests, more.
	MaxSilence time.Duration

	// Lag is how late the event is that is being handled: the time since it arrived, and
	// any delay before that which reads of the server's version have shown. It is zero
	// until the stream is Synced. A stream is not Live from when Lag passes
	// [Options.MaxSilence] until it is under half of that.
	Lag time.Duration

	// ResourceVersion is the position: the latest version that the stream has seen.
	ResourceVersion string

	// Objects counts the objects in the selection.
	Objects int
}

// Status returns a snapshot of every stream. A resource whose streams have not
// started has one placeholder entry, so the Watcher has caught up when every
// entry is Synced. With a NamespaceSelector, the last entry is the stream that
// follows the namespaces.
func (w *Watcher[T]) Status() []Status {
	r := w.current.Load()
	if r == nil || r.group == nil {
		all := make([]Status, len(w.queries))
		for i, q := range w.queries {
			if all[i] = (Status{Name: q.String(), State: Stopped}); r != nil {
				all[i].Err = r.err
			}
		}
		return all
	}

	members := r.group.Members()
	all := make([]Status, len(members))
	for i, m := range members {
		s := &all[i]
		*s = statusOf(m.Status)
		if r.err != nil {
			s.State, s.Live, s.Err = Stopped, false, r.err
			continue
		}
		if !s.Synced {
			s.addFailure(r.replays.Current())
		}
		if m.Consumer != nil {
			s.addFailure(m.Consumer.retries.Current())
		}
		if m.Consumer != nil || !s.Synced {
			s.addFailure(r.dispatcher.Blocked())
		}
	}
	return all
}

func statusOf(s stream.Status) Status {
	return Status{
		Name: s.Name, Resource: s.Resource.GroupVersionResource, Namespace: s.Namespace,
		State: State(s.State), Live: s.Live, Synced: s.Synced, Since: s.Since, Err: s.Err,
		LastProof: s.LastProof, AsOf: s.AsOf, MaxSilence: s.MaxSilence, Lag: s.Lag, ResourceVersion: s.ResourceVersion.String(), Objects: s.Objects,
	}
}

// addFailure adds a failure of the handler, Flush or the Store, or when the last one ended.
func (s *Status) addFailure(since time.Time, err error) {
	if err == nil {
		if s.Live && since.After(s.Since) {
			s.Since = since
		}
		return
	}
	if s.Live {
		s.Live, s.Since = false, since
	}
	if s.Err != nil {
		// Fixing one would not make the stream live, so neither may hide the other.
		err = fmt.Errorf("%w; also: %w", err, s.Err)
	}
	s.Err = err
}

// Handler serves three routes. /readyz fails while any stream is not live.
// /livez fails only for what a restart can fix: a stuck handler, Store or credential
// plugin, or a Run that has returned. The body of each failure says why. /statusz is
// [Watcher.Status] as JSON.
func (w *Watcher[T]) Handler() http.Handler {
	return health.Handler(w.problems, func() []health.Stream { return healthOf(w.Status()) })
}

func (w *Watcher[T]) problems() []string {
	r := w.current.Load()
	if r == nil {
		return nil
	}
	if r.err != nil {
		return []string{"the watcher has stopped: " + r.err.Error()}
	}
	if _, err := r.dispatcher.Stuck(); err != nil {
		return []string{err.Error()}
	}
	return w.cluster.Problems()
}

func healthOf(all []Status) []health.Stream {
	streams := make([]health.Stream, len(all))
	for i, s := range all {
		streams[i] = health.Stream{
			Name: s.Name, Resource: s.Resource.GroupResource().String(), Version: s.Resource.Version, Namespace: s.Namespace,
			State: string(s.State), Live: s.Live, Synced: s.Synced, Since: s.Since,
			LastProof: s.LastProof, AsOf: s.AsOf, MaxSilence: s.MaxSilence.String(), Lag: s.Lag.Round(time.Millisecond).String(),
			ResourceVersion: s.ResourceVersion, Objects: s.Objects,
		}
		if s.Err != nil {
			streams[i].Error = s.Err.Error()
		}
	}
	return streams
}
