package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube"
)

// State says how a kind is doing.
type State string

// The states of a kind.
const (
	Watching State = "watching" // it has synced, and its watches are live
	Absent   State = "absent"   // the server does not serve it
	Syncing  State = "syncing"  // it has not synced yet, and nothing has failed
	Failing  State = "failing"  // its discovery, a list or a watch fails, and is tried again
)

// states has the worst last.
var states = []State{Watching, Absent, Syncing, Failing}

// KindStatus is a snapshot of one kind. Of several informers, such as a typed one and one for
// metadata, it shows the worst.
type KindStatus struct {
	Kind  schema.GroupVersionKind
	State State
	Err   error // the cause of Absent or Failing
}

// maxHandlerTime is long, since a handler may read a kind that has yet to sync.
const maxHandlerTime = 5 * time.Minute

// Status returns each kind that has an informer, by name. It fails unless the cache is from
// [New] and is running.
func Status(of cache.Cache) ([]KindStatus, error) {
	c, err := unstopped(of)
	if err != nil {
		return nil, err
	}
	if !c.hasStarted() {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return c.status(), nil
}

// Ready returns a check that fails while a kind is [Syncing] or [Failing], and names each with
// its cause. A kind that is [Absent] passes: a Pod that is not ready gets no calls to its
// webhooks, and an optional CRD must not cause that.
//
// Given objects, it checks only their kinds, and these must not be absent. It adds their
// informers if they are missing, as on a replica that is not the leader.
func Ready(of cache.Cache, required ...client.Object) healthz.Checker {
	return func(r *http.Request) error {
		var kinds []schema.GroupVersionKind
		for _, obj := range required {
			got, err := of.GetInformer(r.Context(), obj, cache.BlockUntilSynced(false))
			if err != nil {
				return err
			}
			if i, ok := got.(*informer); ok {
				kinds = append(kinds, i.kind)
			}
		}
		all, err := Status(of)
		for _, s := range all {
			passes := s.State == Watching || s.State == Absent
			if len(required) > 0 {
				passes = s.State == Watching || !slices.Contains(kinds, s.Kind)
			}
			switch {
			case passes:
			case s.Err == nil:
				err = errors.Join(err, fmt.Errorf("%s is %s", nameOf(s.Kind), s.State))
			default:
				err = errors.Join(err, fmt.Errorf("%s is %s: %w", nameOf(s.Kind), s.State, s.Err))
			}
		}
		return err
	}
}

// Live returns a check that fails only for what a restart can mend: a call of an event handler
// that has lasted five minutes, a credential plugin that hangs, or a cache that has stopped.
func Live(of cache.Cache) healthz.Checker {
	return func(*http.Request) error {
		c, err := unstopped(of)
		if err != nil {
			return err
		}
		for _, problem := range kube.Of(c.cluster).Problems() {
			err = errors.Join(err, errors.New(problem))
		}
		for _, i := range c.all() {
			for _, d := range i.deliveries() {
				if busy := d.busyFor(); busy > maxHandlerTime {
					err = errors.Join(err, fmt.Errorf("a handler of %s has not returned for %v", nameOf(i.kind), busy.Round(time.Second)))
				}
			}
		}
		return err
	}
}

func unstopped(of cache.Cache) (*healedCache, error) {
	c, ok := of.(*healedCache)
	switch {
	case !ok:
		return nil, fmt.Errorf("the cache is a %T: set NewCache to ctrlcache.New", of)
	case c.ctx.Err() != nil:
		return nil, context.Cause(c.ctx)
	}
	return c, nil
}

func (c *healedCache) status() (all []KindStatus) {
	streams := c.streams()
	for _, i := range c.all() {
		all = append(all, i.status(streams))
	}
	slices.SortFunc(all, func(a, b KindStatus) int {
		return cmp.Or(cmp.Compare(nameOf(a.Kind), nameOf(b.Kind)), slices.Index(states, b.State)-slices.Index(states, a.State))
	})
	return slices.CompactFunc(all, func(a, b KindStatus) bool { return a.Kind == b.Kind })
}

func (c *healedCache) streams() []steadywatch.Status {
	if !c.hasStarted() {
		return nil
	}
	return c.healer.Status()
}

func (i *informer) status(streams []steadywatch.Status) KindStatus {
	s := i.state.Load()
	switch failure := s.anyFailure(streams); {
	case failure != nil:
		return KindStatus{i.kind, Failing, failure}
	case s.absent != nil:
		return KindStatus{i.kind, Absent, s.absent}
	case s.synced:
		return KindStatus{i.kind, Watching, nil}
	}
	return KindStatus{i.kind, Syncing, nil}
}

// anyFailure prefers that of the Healer's streams, since it is the newest.
func (s *state) anyFailure(streams []steadywatch.Status) error {
	if s.running == nil {
		return s.failure
	}
	for _, stream := range streams {
		if !stream.Live && stream.Resource == s.running.mapping.Resource {
			return stream.Err
		}
	}
	for _, source := range s.running.sources {
		if err := source.failure.Load(); err != nil {
			return *err
		}
	}
	return nil
}
