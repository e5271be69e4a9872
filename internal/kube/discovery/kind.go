package discovery

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// The module ctrlcache calls what this file exports, and users may combine it with a later
// release of this module. So those signatures must stay.

const kindQueue api.Queue = "kinds"

// kindPoll is how old discovery may get while a kind is waited for. About ten quiet streams leave
// the search one turn a minute in the budget, and a controller often has so many.
const kindPoll = 5 * time.Second

// IsBuiltin reports whether a kind is a stable part of Kubernetes, which never goes away.
func IsBuiltin(kind schema.GroupVersionKind) bool {
	return mappingIn(builtins, kind) != nil
}

// FindKind asks the server where it serves one version of a kind. The error is a
// [*meta.NoKindMatchError] only if discovery works and lacks the kind.
func (d *Cache) FindKind(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	resources, err := d.readGroupVersion(ctx, kind.GroupVersion())
	if err != nil && api.CauseOf(err) != api.NotFound {
		return nil, discoveryFailure(queryOfKind(kind), err)
	}
	if mapping := mappingIn(resources, kind); mapping != nil {
		return mapping, nil
	}

	// A gateway may answer 404 to everything, and one document may lag behind the other.
	round := d.refresh(false)
	select {
	case <-round.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if round.err != nil {
		return nil, discoveryFailure(queryOfKind(kind), round.err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if mapping := mappingIn(d.index.resources[kind.GroupVersion()], kind); mapping != nil {
		return mapping, nil
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}
}

// AwaitKind is [Cache.FindKind] until it succeeds or ctx ends, and reports each error. All who
// wait share the same requests.
func (d *Cache) AwaitKind(ctx context.Context, kind schema.GroupVersionKind, report func(error)) (*meta.RESTMapping, error) {
	budget := d.client.Budget()
	for failures := 0; ; {
		mapping, err := d.FindKind(ctx, kind)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if failures > 0 && (err == nil || meta.IsNoMatchError(err)) {
			failures = 0
			budget.Release(kindQueue)
		}
		if err == nil {
			return mapping, nil
		}
		report(err)
		if meta.IsNoMatchError(err) {
			d.awaitListed(ctx, kind)
			budget.Spend()
		} else {
			failures++
			_ = backoff.Sleep(ctx, max(backoff.Delay(failures, 5*time.Second), api.RetryAfter(err))) // The loop ends with ctx.
			_ = budget.Wait(ctx, kindQueue)
		}
	}
}

// awaitListed returns when a round of discovery has something that may be the kind, or fails.
func (d *Cache) awaitListed(ctx context.Context, kind schema.GroupVersionKind) {
	q := queryOfKind(kind)
	f := d.Finder(q, Type{}, api.Selection{}, nil)
	err, began := missing(q, ""), time.Now()
	d.mu.Lock()
	if d.waiting == nil {
		d.waiting = d.startWaiting()
	}
	// It is not probed, since a kind does not give the name of its resource.
	f.last.err, d.waiting.waiters[f] = err, &waiter{finder: f, query: q, asked: time.Now()}
	d.mu.Unlock()

	for api.CauseOf(err) == api.NotFound && !d.pollKind(kind, began) {
		last := f.result()
		if err = last.err; err != nil {
			_, err = f.wait(ctx, last)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopWaiting(f)
}

// pollKind starts a round if the last is too old, and reports whether a round since a time has had the kind.
func (d *Cache) pollKind(kind schema.GroupVersionKind, since time.Time) bool {
	d.mu.Lock()
	last, idle := d.ended, d.round == d.ended
	resources, inIndex := d.index.resources[kind.GroupVersion()]
	if !inIndex {
		resources = d.fetched[kind.GroupVersion()].resources
	}
	d.mu.Unlock()
	if idle && time.Since(last.ended) > kindPoll && d.retryIn() <= 0 {
		d.refresh(false)
		d.client.Budget().Spend()
	}
	return last.ended.After(since) && mappingIn(resources, kind) != nil
}

func queryOfKind(kind schema.GroupVersionKind) Query {
	return Query{spelling: kind.GroupKind().String(), name: strings.ToLower(kind.Kind), version: kind.Version, group: kind.Group, qualified: true}
}

func mappingIn(catalog []served, kind schema.GroupVersionKind) *meta.RESTMapping {
	i := slices.IndexFunc(catalog, func(s served) bool { return s.GroupVersion().WithKind(s.Kind) == kind })
	if i < 0 {
		return nil
	}
	mapping := &meta.RESTMapping{Resource: catalog[i].GroupVersionResource, GroupVersionKind: kind, Scope: meta.RESTScopeRoot}
	if catalog[i].Namespaced {
		mapping.Scope = meta.RESTScopeNamespace
	}
	return mapping
}
