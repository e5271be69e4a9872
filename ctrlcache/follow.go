package ctrlcache

import (
	"context"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
)

// follow runs a generation whenever the kind is served, until the informer stops.
func (i *informer) follow() {
	mapping := i.cache.askMapper(i.ctx, lookUp(i.kind))
	for pause := pauses(); i.ctx.Err() == nil; mapping = nil {
		if mapping == nil {
			if mapping = i.awaitKind(); mapping == nil {
				return
			}
		}
		if err := i.serve(mapping); err != nil {
			i.report(fmt.Errorf("cache %s: %w", nameOf(i.kind), err))
			sleep(i.ctx, pause())
		}
	}
}

// awaitKind returns nil if the informer stops first.
func (i *informer) awaitKind() *meta.RESTMapping {
	mapping, err := i.cache.kinds.AwaitKind(i.ctx, i.kind, i.report)
	if err != nil {
		return nil
	}
	if i.state.Load().absent != nil {
		i.cache.logger.Info("kind is served; starting its informer", "kind", nameOf(i.kind))
		i.publish(state{})
	}
	i.cache.refreshMapper(i.ctx, i.kind, mapping)
	return mapping
}

// report publishes why nothing runs, and logs it if it is news.
func (i *informer) report(err error) {
	last := i.state.Load()
	if meta.IsNoMatchError(err) {
		if last.absent == nil || last.failure != nil {
			i.cache.logger.Info("kind is absent; waiting for it", "kind", nameOf(i.kind))
		}
		i.publish(state{synced: true, absent: err})
		return
	}
	if last.failure == nil || last.failure.Error() != err.Error() {
		i.cache.logger.Warn("kind cannot be cached; trying again", "kind", nameOf(i.kind), "error", err)
	}
	i.publish(state{synced: last.absent != nil, absent: last.absent, failure: err})
}

// serve runs one generation, until the mapping no longer holds or the informer stops.
func (i *informer) serve(mapping *meta.RESTMapping) error {
	g, err := newGeneration(i.ctx, i.cache, i.object, mapping)
	if err != nil {
		return err
	}
	if err := i.attach(g); err != nil {
		return err
	}
	stop := g.start(i.ctx)
	i.publish(state{running: g})

	ctx, cancel := context.WithCancel(i.ctx)
	var syncing wait.Group
	syncing.Start(func() {
		if poll(ctx, g.hasSynced) {
			i.publish(state{running: g, synced: true})
		}
	})
	gone := i.awaitGone(g)
	cancel()
	syncing.Wait()
	if !gone {
		stop()
		return nil
	}

	i.report(&meta.NoKindMatchError{GroupKind: i.kind.GroupKind(), SearchedVersions: []string{i.kind.Version}})
	i.detach()
	stop()
	i.sendTombstones()
	i.cache.refreshMapper(i.ctx, i.kind, nil)
	return nil
}

// awaitGone reports whether the kind that g was made for has gone before the informer stopped.
func (i *informer) awaitGone(g *generation) bool {
	for {
		select {
		case <-i.ctx.Done():
			return false
		case <-g.doubts:
			if i.hasGone(g) {
				return true
			}
		}
	}
}

// hasGone asks discovery for as long as there is doubt. Discovery may lag, a gateway may answer 404,
// and a server that starts does one after the other. So a refusal counts only between two no-matches.
func (i *informer) hasGone(g *generation) bool {
	for pause, lacked := pauses(), false; i.ctx.Err() == nil; {
		mapping, err := i.cache.kinds.FindKind(i.ctx, i.kind)
		if err == nil && !sameMapping(mapping, g.mapping) {
			return true
		}
		lacks := meta.IsNoMatchError(err)
		if lacks && g.refused.Swap(false) && lacked {
			return true
		}
		if lacks && !lacked {
			pause = pauses() // The doubt may be old.
		}
		sleep(i.ctx, pause())
		if lacked = lacks; lacked {
			g.sources[0].probe(i.ctx) // The Healer's next attempt may wait for minutes in the budget.
		} else if !g.refused.Load() && !g.otherScope.Load() {
			break
		}
	}
	return false
}

// pauses are for what is asked of the server again and again.
func pauses() wait.DelayFunc {
	return wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.2, Cap: 30 * time.Second, Steps: math.MaxInt}.DelayFunc()
}

// poll reports whether done became true before ctx ended. Older versions of client-go have no
// other way to wait for an informer.
func poll(ctx context.Context, done func() bool) bool {
	pause := wait.Backoff{Duration: time.Millisecond, Factor: 1.5, Cap: 100 * time.Millisecond, Steps: math.MaxInt}.DelayFunc()
	return pause.Until(ctx, true, true, func(context.Context) (bool, error) { return done(), nil }) == nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
