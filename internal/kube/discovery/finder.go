package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Finder finds one resource. Its errors are an [*api.Error] where waiting may
// help, and any other where the user has made a mistake.
//
// After a failure, a call makes no request. It waits a moment for the search in the
// background, and returns the last result. So any number of callers may call again at once.
type Finder struct {
	discovery  *Cache
	query      Query
	typ        Type
	selection  api.Selection
	namespaces func() []string

	searching     chan struct{} // held during a search, and guards this block
	requests      int           // of the search
	throttled     error         // the answer with a Retry-After that ends the search, whichever request got it
	probeIndex    int           // which of the namespaces to probe in
	guesses       int           // of other versions, so far
	clusterScoped bool          // when it was last served
	wideRefused   bool          // a probe of all namespaces was forbidden

	last searchResult // guarded by the Cache's mutex
}

type searchResult struct {
	was      api.Resource // what had answered 404, or zero in a first search
	resource api.Resource
	err      error
	ended    time.Time
	replaced chan struct{} // closed by the next result
}

// retryAt is the time before which the server wants no other search.
func (r searchResult) retryAt() time.Time { return r.ended.Add(api.RetryAfter(r.err)) }

// foundFor is how long a search that succeeded stays valid. A 404 so soon after it
// most likely comes from a gateway.
const foundFor = 4 * time.Second

// Finder returns a finder for a query. The resource must fit typ, unless that is
// zero. The user's rights may hold only with the selectors of selection, and only in
// namespaces. That function gives none if scope does not matter, and any goroutine may call it.
func (d *Cache) Finder(q Query, typ Type, selection api.Selection, namespaces func() []string) *Finder {
	return &Finder{
		discovery: d, query: q, typ: typ, selection: selection, namespaces: namespaces,
		searching: make(chan struct{}, 1), last: searchResult{replaced: make(chan struct{})},
	}
}

// Find finds the resource for the first time.
func (f *Finder) Find(ctx context.Context) (api.Resource, error) {
	if len(f.query.listedIn(builtins)) > 0 {
		if r, err := f.typ.choose(f.query, builtins, true); api.CauseOf(err) != api.NotFound {
			return r, err
		}
	}
	return f.Relocate(ctx, api.Resource{})
}

// Relocate finds a resource that has answered 404. It keeps to the same group and
// name, and changes the version unless the user chose it. All streams of the resource
// share one search.
func (f *Finder) Relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	before := f.result()
	if before.err != nil {
		return f.wait(ctx, before)
	}
	select {
	case f.searching <- struct{}{}:
		defer func() { <-f.searching }()
	case <-ctx.Done():
		return api.Resource{}, context.Cause(ctx)
	}
	if last := f.result(); last.err != nil || last.was.Empty() == was.Empty() && time.Since(last.ended) < foundFor {
		return last.resource, last.err
	}
	r, err := f.attempt(ctx, was, nil)
	if err == nil && r == was && before.was == was {
		// The caller gets 404 again and again for a resource that is there.
		for range f.requests {
			f.discovery.client.Budget().Spend()
		}
	}
	return r, err
}

func (f *Finder) result() searchResult {
	f.discovery.mu.Lock()
	defer f.discovery.mu.Unlock()
	return f.last
}

// attempt makes one search and records its result. With a nil round it starts a new one.
func (f *Finder) attempt(ctx context.Context, was api.Resource, round *round) (r api.Resource, err error) {
	if f.requests, f.throttled = 0, nil; was.Empty() {
		r, err = f.find(ctx, round)
	} else if r, err = f.relocate(ctx, was, round); len(f.namespaces()) == 0 {
		r.Namespaced = was.Namespaced // A probe cannot tell the scope then, nor need it.
	}
	if ctx.Err() != nil {
		return api.Resource{}, context.Cause(ctx)
	}
	if f.throttled != nil && api.RetryAfter(err) == 0 && (err == nil || api.CauseOf(err) != "") {
		r, err = api.Resource{}, discoveryFailure(f.query, f.throttled)
	}
	f.record(was, r, err)
	return r, err
}

// get makes a request of the search, unless an earlier one was told to wait.
func (f *Finder) get(ctx context.Context, request api.Request, into any) error {
	if f.throttled != nil {
		return f.throttled
	}
	f.requests++
	_, err := f.discovery.get(ctx, request, f.discovery.timeout, into)
	if api.RetryAfter(err) > 0 {
		f.throttled = err
	}
	return err
}

func (f *Finder) record(was, r api.Resource, err error) {
	d := f.discovery
	d.mu.Lock()
	defer d.mu.Unlock()
	close(f.last.replaced)
	f.last = searchResult{was, r, err, time.Now(), make(chan struct{})}
	if err == nil {
		d.stopWaiting(f)
	}
}

func (f *Finder) find(ctx context.Context, round *round) (api.Resource, error) {
	if round == nil {
		round = f.discovery.refresh(true)
	}
	return f.search(ctx, round, func(catalog []served) (api.Resource, error) {
		return f.typ.choose(f.query, catalog, false)
	}, f.guess)
}

func (f *Finder) relocate(ctx context.Context, was api.Resource, round *round) (api.Resource, error) {
	f.clusterScoped = !was.Namespaced
	r, probed := f.probe(ctx, was.GroupVersionResource)
	switch cause := api.CauseOf(probed); {
	case probed == nil:
		return r, f.typ.checkKind(r)
	case api.RetryAfter(probed) > 0:
		return r, probed
	case cause == api.ServerError || cause == api.Stalled || cause == api.Malformed || cause == api.Broken || cause == api.Invalid:
		return was, nil // A watch may work where a list does not.
	case !absent(probed):
		return r, probed
	}
	q := f.query.narrowedTo(was)
	probedAt := time.Now()
	if round == nil {
		f.requests++
		f.discovery.groupChanged(was.Group)
		round = f.discovery.refresh(false)
	}
	r, err := f.search(ctx, round, func(catalog []served) (api.Resource, error) {
		// Discovery may still list what has just answered 404.
		catalog = slices.DeleteFunc(catalog, func(s served) bool {
			same := s.Resource == was || was.Kind == "" && s.GroupVersionResource == was.GroupVersionResource
			return s.GroupResource() != was.GroupResource() || same && api.CauseOf(probed) == api.NotFound
		})
		return f.typ.choose(q, catalog, false)
	}, func(ctx context.Context) (api.Resource, error) {
		if time.Since(probedAt) >= fresh {
			if r, err := f.probe(ctx, was.GroupVersionResource); !absent(err) {
				return r, err
			}
		}
		if r, ok := f.guessAnother(ctx, q); ok && r != was {
			return r, nil
		}
		return api.Resource{}, probed
	})
	if err == nil && api.CauseOf(probed) == api.NotFound && r.Namespaced == was.Namespaced {
		// A gateway may hide every version that discovery shows.
		if _, again := f.probe(ctx, r.GroupVersionResource); api.CauseOf(again) == api.NotFound {
			return api.Resource{}, missing(q, "")
		}
	}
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
func (f *Finder) search(ctx context.Context, round *round, choose func([]served) (api.Resource, error), direct func(context.Context) (api.Resource, error)) (api.Resource, error) {
	for wait := fresh; ; wait *= 2 {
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
