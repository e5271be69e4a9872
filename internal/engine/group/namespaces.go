package group

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// namespaceSet is the set of namespaces that match a selector, kept by a stream of
// its own. That starts only when a namespaced resource needs it.
type namespaceSet struct {
	config stream.Config

	mu          sync.Mutex
	stream      *stream.Stream
	subscribers []chan<- struct{}
	namespaces  map[string]stream.Checkpoint // how a stream in each would begin
	asOf        ledger.Version
	synced      bool
}

func newNamespaceSet(config stream.Config, selector string) *namespaceSet {
	config.Labels, config.Fields = selector, ""
	config.Media = api.AnyMetadata
	config.Relocate = func(_ context.Context, r api.Resource) (api.Resource, error) { return r, nil }
	return &namespaceSet{config: config, namespaces: map[string]stream.Checkpoint{}}
}

// subscribe signals wake at each change.
func (s *namespaceSet) subscribe(wake chan<- struct{}, spawn func(func(context.Context) error), counters *stream.Counters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.subscribers, wake) {
		s.subscribers = append(s.subscribers, wake)
	}
	if s.stream == nil {
		s.stream = stream.New(s.config, stream.Scope{
			Resource: discovery.Namespaces, Ledger: new(ledger.Ledger), Checkpoint: stream.Checkpoint{PendingList: stream.Initial},
			Consumer: s, Counters: counters,
		})
		spawn(s.stream.Run)
	}
}

// snapshot is not ok until the first list is complete: a part of it would look
// like namespaces leaving.
func (s *namespaceSet) snapshot() (_ map[string]stream.Checkpoint, asOf ledger.Version, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.namespaces), s.asOf, s.synced
}

func (s *namespaceSet) status() (stream.Status, bool) {
	if s == nil {
		return stream.Status{}, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return stream.Status{}, false
	}
	return s.stream.Status(), true
}

func (s *namespaceSet) Deliver(_ context.Context, c *stream.Change) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch name := string(c.Object.Name); {
	case c.Type == watch.Modified:
		return nil
	case c.Type == watch.Deleted:
		delete(s.namespaces, name)
	case c.Origin == stream.Initial:
		s.namespaces[name] = stream.Checkpoint{PendingList: stream.Initial, Salt: c.Entry.Version.String()}
	default:
		s.namespaces[name] = stream.Checkpoint{PendingList: stream.Late, Salt: c.Entry.Version.String()}
	}
	s.changed(c.Checkpoint)
	return nil
}

func (s *namespaceSet) Synced(_ context.Context, _ api.Resource, c stream.Checkpoint, _ bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = true
	s.changed(c)
	return nil
}

func (s *namespaceSet) changed(c stream.Checkpoint) {
	if s.asOf = c.ResourceVersion; s.synced {
		for _, wake := range s.subscribers {
			channel.Signal(wake)
		}
	}
}

func (*namespaceSet) Resync(context.Context, *stream.Change) error     { return nil }
func (*namespaceSet) Advance(context.Context, stream.Checkpoint) error { return nil }
