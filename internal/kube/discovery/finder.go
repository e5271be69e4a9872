// Package discovery turns the names that people type into resources, and finds a
// resource again when it has moved.
//
// Discovery can be out of date, fail or hang. So a name that includes its group is
// also requested directly, and a resource that answers counts as served whatever
// discovery says.
package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// Finder finds one resource. Its errors are an [*api.Error] where waiting may
// help, and any other where the user has made a mistake.
type Finder struct {
	discovery  *Cache
	query      Query
	typ        Type
	namespaces func() []string

	searching    chan struct{} // held during a search
	last         searchResult
	probeIndex   int // which of the namespaces to probe in
	guesses      int // of other versions, so far
	failedRounds int // rounds of discovery that did not get through
}

type searchResult struct {
	resource api.Resource
	err      error

	began, ended time.Time
}

const (
	searchGap = 1600 * time.Millisecond // from the start of one search to the next

	// foundFor is how long a search that succeeded stays valid. A 404 so soon after it
	// most likely comes from a gateway.
	foundFor = 4 * time.Second
)

// Finder returns a finder for a query. The resource must fit typ, unless that is
// zero. namespaces gives those in which the user may have rights, or none if scope
// does not matter.
func (d *Cache) Finder(q Query, typ Type, namespaces func() []string) *Finder {
	return &Finder{discovery: d, query: q, typ: typ, namespaces: namespaces, searching: make(chan struct{}, 1)}
}

// Find makes one attempt to find the resource for the first time.
func (f *Finder) Find(ctx context.Context) (api.Resource, error) {
	if r, err := f.typ.choose(f.query, builtins, true); api.CauseOf(err) != api.NotFound {
		return r, err
	}
	return f.search(ctx, func(catalog []served) (api.Resource, error) {
		return f.typ.choose(f.query, catalog, false)
	}, f.guess)
}

// Relocate makes one attempt to find a resource that has answered 404. It keeps
// to the same group and name, and changes the version unless the user chose it.
// All streams of the resource share one search, whose rate does not grow with
// their number.
func (f *Finder) Relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	asked := time.Now()
	select {
	case f.searching <- struct{}{}:
		defer func() { <-f.searching }()
	case <-ctx.Done():
		return api.Resource{}, context.Cause(ctx)
	}
	if age := asked.Sub(f.last.ended); age <= 0 || f.last.err == nil && age < foundFor {
		return f.last.resource, f.last.err
	}
	// Wait for the next search: that gives a current answer sooner than the caller's backoff.
	if err := backoff.Sleep(ctx, max(time.Until(f.last.began.Add(searchGap)), time.Until(f.last.ended.Add(api.RetryAfter(f.last.err))))); err != nil {
		return api.Resource{}, err
	}
	began := time.Now()
	r, err := f.relocate(ctx, was)
	if len(f.namespaces()) == 0 {
		r.Namespaced = was.Namespaced // A probe cannot tell the scope then, nor need it.
	}
	f.last = searchResult{r, err, began, time.Now()}
	return r, err
}

func (f *Finder) relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	r, probed := f.probe(ctx, was.GroupVersionResource)
	switch cause := api.CauseOf(probed); {
	case probed == nil:
		return r, f.typ.checkKind(r)
	case api.RetryAfter(probed) > 0:
		return r, probed
	case cause == api.ServerError || cause == api.Stalled || cause == api.Malformed || cause == api.Broken:
		return was, nil // A watch may work where a list does not.
	case !absent(probed):
		return r, probed
	}
	q := f.query.narrowedTo(was)
	probedAt := time.Now()
	r, err := f.search(ctx, func(catalog []served) (api.Resource, error) {
		// Discovery may still list what has just answered 404.
		catalog = slices.DeleteFunc(catalog, func(s served) bool {
			return s.GroupResource() != was.GroupResource() || s.Resource == was && api.CauseOf(probed) == api.NotFound
		})
		return f.typ.choose(q, catalog, false)
	}, func(ctx context.Context) (api.Resource, error) {
		if time.Since(probedAt) >= fresh {
			if r, err := f.probe(ctx, was.GroupVersionResource); !absent(err) {
				return r, err
			}
		}
		if r, ok := f.guessAnother(ctx, q); ok {
			return r, nil
		}
		return api.Resource{}, probed
	})
	switch {
	case err == nil || ctx.Err() != nil:
		return r, err
	case api.CauseOf(probed) == api.Forbidden:
		return was, nil // The stream may have rights that the probe has not.
	case api.CauseOf(err) == api.NotFound, api.RetryAfter(err) > 0:
		return r, err
	}
	return r, missing(q, "")
}

// search asks discovery, and also requests the resource directly while discovery has
// no answer.
func (f *Finder) search(ctx context.Context, choose func([]served) (api.Resource, error), direct func(context.Context) (api.Resource, error)) (api.Resource, error) {
	round := f.discovery.refresh()
	for wait := fresh; ; wait = time.Second {
		var discoveryErr error
		select {
		case <-ctx.Done():
			return api.Resource{}, context.Cause(ctx)
		case <-time.After(wait):
		case <-round.done:
			r, err := choose(f.discovery.catalog())
			if api.CauseOf(err) != api.NotFound {
				return r, err
			}
			discoveryErr = cmp.Or(discoveryFailure(f.query, round.err), err)
		}
		if api.RetryAfter(discoveryErr) > 0 {
			return api.Resource{}, discoveryErr
		}
		if cause := api.CauseOf(discoveryErr); cause == api.Unreachable || cause == api.Unauthorized {
			if f.failedRounds++; f.failedRounds%4 != 0 { // Most likely no request gets through.
				return api.Resource{}, discoveryErr
			}
		}
		r, err := direct(ctx)
		switch {
		case err == nil:
			return r, f.typ.checkKind(r)
		case api.RetryAfter(err) > 0:
			return r, discoveryFailure(f.query, err)
		case api.CauseOf(err) == api.NotFound && discoveryErr != nil && round.err != nil:
			return r, missing(f.query, "")
		case discoveryErr != nil:
			return r, discoveryErr
		}
	}
}

func discoveryFailure(q Query, err error) error {
	failure, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	wrapped := *failure
	wrapped.Err = fmt.Errorf("find %s: %w", q, failure.Err)
	if wrapped.Cause == api.NotFound { // A 404 of /apis says nothing about the resource.
		wrapped.Cause = api.ServerError
	}
	return &wrapped
}
