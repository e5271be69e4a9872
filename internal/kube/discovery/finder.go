// Package discovery turns the names that people type into resources, and finds a
// resource again when it has moved.
//
// Discovery is one witness, and not the best: it lags, fails and hangs. A name
// that says enough is also tried directly, and a resource that answers is served
// whatever discovery says.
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

	turn     chan struct{} // held during a search
	last     search
	vantage  int // which of the namespaces to probe in
	guesses  int // of other versions, so far
	silences int // rounds of discovery that did not get through
}

type search struct {
	resource api.Resource
	err      error

	began, ended time.Time
}

const (
	searchGap = 1600 * time.Millisecond // from the start of one search to the next

	// foundFor is how long a search that succeeded stands. A 404 so soon after it is
	// most likely the path's.
	foundFor = 4 * time.Second
)

// Finder returns a finder for a query. The resource must fit typ, unless that is
// zero. namespaces gives those in which the user may have rights, or none if scope
// does not matter.
func (d *Cache) Finder(q Query, typ Type, namespaces func() []string) *Finder {
	return &Finder{discovery: d, query: q, typ: typ, namespaces: namespaces, turn: make(chan struct{}, 1)}
}

// Find makes one attempt to find the resource for the first time.
func (f *Finder) Find(ctx context.Context) (api.Resource, error) {
	if r, err := f.choose(f.query, builtins, true); api.CauseOf(err) != api.NotFound {
		return r, err
	}
	return f.consult(ctx, func(catalog []served) (api.Resource, error) {
		return f.choose(f.query, catalog, false)
	}, f.guess)
}

// Relocate makes one attempt to find a resource that has answered 404. It keeps
// to the same group and name, and changes the version unless the user chose it.
// All streams of the resource share one search, whose pace does not grow with
// their number.
func (f *Finder) Relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	asked := time.Now()
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return api.Resource{}, context.Cause(ctx)
	}
	if age := asked.Sub(f.last.ended); age <= 0 || f.last.err == nil && age < foundFor {
		return f.last.resource, f.last.err
	}
	// To wait for the next search brings news sooner than to repeat the last one's answer.
	if err := backoff.Sleep(ctx, max(time.Until(f.last.began.Add(searchGap)), time.Until(f.last.ended.Add(retryAfter(f.last.err))))); err != nil {
		return api.Resource{}, err
	}
	began := time.Now()
	r, err := f.relocate(ctx, was)
	if len(f.namespaces()) == 0 {
		r.Namespaced = was.Namespaced // A probe cannot tell the scope then, nor need it.
	}
	f.last = search{r, err, began, time.Now()}
	return r, err
}

func (f *Finder) relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	r, probed := f.probe(ctx, was.GroupVersionResource)
	switch cause := api.CauseOf(probed); {
	case probed == nil:
		return r, f.fit(r)
	case retryAfter(probed) > 0:
		return r, probed
	case cause == api.ServerError || cause == api.Stalled || cause == api.Malformed || cause == api.Broken:
		return was, nil // A watch may work where a list does not.
	case !absent(probed):
		return r, probed
	}
	q := f.query.narrowedTo(was)
	probedAt := time.Now()
	r, err := f.consult(ctx, func(catalog []served) (api.Resource, error) {
		// Discovery may still list what has just answered 404.
		catalog = slices.DeleteFunc(catalog, func(s served) bool {
			return s.GroupResource() != was.GroupResource() || s.Resource == was && api.CauseOf(probed) == api.NotFound
		})
		return f.choose(q, catalog, false)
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
	case api.CauseOf(err) == api.NotFound, retryAfter(err) > 0:
		return r, err
	}
	return r, missing(q, "")
}

// consult asks discovery, and asks directly for as long as that has no answer.
func (f *Finder) consult(ctx context.Context, choose func([]served) (api.Resource, error), direct func(context.Context) (api.Resource, error)) (api.Resource, error) {
	round := f.discovery.refresh()
	for wait := fresh; ; wait = time.Second {
		var verdict error
		select {
		case <-ctx.Done():
			return api.Resource{}, context.Cause(ctx)
		case <-time.After(wait):
		case <-round.done:
			r, err := choose(f.discovery.catalog())
			if api.CauseOf(err) != api.NotFound {
				return r, err
			}
			verdict = cmp.Or(discoveryFailure(f.query, round.err), err)
		}
		if retryAfter(verdict) > 0 {
			return api.Resource{}, verdict
		}
		if cause := api.CauseOf(verdict); cause == api.Unreachable || cause == api.Unauthorized {
			if f.silences++; f.silences%4 != 0 { // Most likely no request gets through.
				return api.Resource{}, verdict
			}
		}
		r, err := direct(ctx)
		switch {
		case err == nil:
			return r, f.fit(r)
		case retryAfter(err) > 0:
			return r, discoveryFailure(f.query, err)
		case api.CauseOf(err) == api.NotFound && verdict != nil && round.err != nil:
			return r, missing(f.query, "")
		case verdict != nil:
			return r, verdict
		}
	}
}

// retryAfter returns for how long the server has asked to be left alone.
func retryAfter(err error) time.Duration {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure.RetryAfter
	}
	return 0
}

func discoveryFailure(q Query, err error) error {
	failure, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	wrapped := *failure
	wrapped.Err = fmt.Errorf("find %s: %w", q, failure.Err)
	if wrapped.Cause == api.NotFound { // Of /apis, which says nothing about the resource.
		wrapped.Cause = api.ServerError
	}
	return &wrapped
}
