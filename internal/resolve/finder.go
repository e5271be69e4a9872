// Package resolve turns the names that people type into resources, and finds a
// resource again when it has moved.
//
// Discovery is one witness, and not the best: it lags, fails and hangs. A name
// that says enough is also tried directly, and a resource that answers is served
// whatever discovery says.
package resolve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/api"
)

// Finder finds one resource. Its errors are an [*api.Error] where waiting may
// help, and any other where the user has made a mistake.
type Finder struct {
	discovery *Discovery
	query     Query
	typ       Type
	namespace string

	turn    chan struct{} // held during a search
	guesses int
	last    search
}

type search struct {
	resource api.Resource
	err      error
	ended    time.Time
}

// Finder returns a finder for a query. The resource must fit typ, unless that is
// zero. namespace is one that the user may read, or "" if scope does not matter.
func (d *Discovery) Finder(q Query, typ Type, namespace string) *Finder {
	return &Finder{discovery: d, query: q, typ: typ, namespace: namespace, turn: make(chan struct{}, 1)}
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
// All streams of the resource share one search.
func (f *Finder) Relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return api.Resource{}, context.Cause(ctx)
	}
	if time.Since(f.last.ended) >= fresh {
		r, err := f.relocate(ctx, was)
		f.last = search{r, err, time.Now()}
	}
	return f.last.resource, f.last.err
}

func (f *Finder) relocate(ctx context.Context, was api.Resource) (api.Resource, error) {
	probe := func(ctx context.Context) (api.Resource, error) {
		r, err := f.probe(ctx, was.GroupVersionResource)
		// Without a namespace a probe cannot tell the scope, nor need it.
		r.Namespaced = r.Namespaced && (f.namespace != "" || was.Namespaced)
		return r, err
	}
	r, probed := probe(ctx)
	switch cause := api.CauseOf(probed); {
	case probed == nil:
		return r, f.fit(r)
	case cause == api.ServerError || cause == api.Stalled || cause == api.Malformed || cause == api.Broken:
		return was, nil // A watch may work where a list does not.
	case cause != api.NotFound && cause != api.Forbidden:
		return r, probed
	}
	q := Query{
		spelling: was.GroupResource().String(), qualified: true,
		name: was.Resource, group: was.Group, version: f.query.version,
	}
	probedAt := time.Now()
	r, err := f.consult(ctx, func(catalog []served) (api.Resource, error) {
		// Discovery may still list what has just answered 404.
		catalog = slices.DeleteFunc(catalog, func(s served) bool {
			return s.GroupResource() != was.GroupResource() || s.Resource == was && api.CauseOf(probed) == api.NotFound
		})
		return f.choose(q, catalog, false)
	}, func(ctx context.Context) (api.Resource, error) {
		if time.Since(probedAt) < fresh {
			return api.Resource{}, probed
		}
		return probe(ctx)
	})
	switch {
	case err == nil || ctx.Err() != nil:
		return r, err
	case api.CauseOf(probed) == api.Forbidden:
		return was, nil // The stream may have rights that the probe has not.
	case api.CauseOf(err) == api.NotFound, retryAfter(err):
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
		if retryAfter(verdict) {
			return api.Resource{}, verdict
		}
		if cause := api.CauseOf(verdict); cause == api.Unreachable || cause == api.Unauthorized {
			if f.guesses++; f.guesses%4 != 0 { // Most likely no request gets through.
				return api.Resource{}, verdict
			}
		}
		r, err := direct(ctx)
		switch {
		case err == nil:
			return r, f.fit(r)
		case retryAfter(err):
			return r, discoveryFailure(f.query, err)
		case api.CauseOf(err) == api.NotFound && verdict != nil && round.err != nil:
			return r, missing(f.query, "")
		case verdict != nil:
			return r, verdict
		}
	}
}

// retryAfter reports whether the server has asked to be left alone.
func retryAfter(err error) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Cause == api.Throttled && failure.RetryAfter > 0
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

// choose picks from a catalog. The built-in one is in order of preference, and
// lacks the versions that are not stable.
func (f *Finder) choose(q Query, catalog []served, builtin bool) (api.Resource, error) {
	var matches []served
	for _, reading := range q.readings() {
		if matches = reading.matches(catalog); len(matches) > 0 {
			q = reading
			break
		}
	}
	if len(matches) == 0 {
		return api.Resource{}, unknown(q, catalog)
	}
	if q.version != "" && f.typ.Version != "" && q.version != f.typ.Version {
		return api.Resource{}, fmt.Errorf("wrong version: %s does not decode as %s", q, f.typ)
	}
	matches = prefer(matches, func(s served) bool { return f.typ.fits(s.Resource) })
	matches = prefer(matches, func(s served) bool { return s.watchable })
	matches = prefer(matches, func(s served) bool { return ownedByKubernetes(s.Group) })
	first := matches[0]
	if names := groupResources(matches); len(names) > 1 && !builtin {
		return api.Resource{}, fmt.Errorf("resource %q is ambiguous: name one of %s", q, strings.Join(names, ", "))
	}
	if err := f.fit(first.Resource); err != nil {
		return api.Resource{}, err
	}
	if !first.watchable {
		return api.Resource{}, fmt.Errorf("%s cannot be watched: the server does not offer the watch verb for it", first.GroupResource())
	}

	version := cmp.Or(q.version, f.typ.Version, first.Version)
	if builtin && versionPattern.MatchString(version) {
		first.Version = version
		return first.Resource, nil
	}
	for _, s := range matches {
		if s.Version == version {
			return s.Resource, nil
		}
	}
	return api.Resource{}, api.Errorf(api.NotFound, "the server has %s at %s, but not at %s; waiting for it", first.GroupResource(), first.Version, version)
}

// fit refuses a wrong kind, which protobuf would decode without complaint.
func (f *Finder) fit(r api.Resource) error {
	if f.typ.fits(r) {
		return nil
	}
	return fmt.Errorf("wrong kind: %s holds %s, which does not decode as %s", r.GroupResource(), r.Kind, f.typ)
}

// prefer keeps those that are wanted, if there are any.
func prefer(all []served, want func(served) bool) []served {
	if !slices.ContainsFunc(all, want) {
		return all
	}
	return slices.DeleteFunc(all, func(s served) bool { return !want(s) })
}

func groupResources(all []served) []string {
	names := make([]string, len(all))
	for i, s := range all {
		names[i] = s.GroupResource().String()
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func unknown(q Query, catalog []served) error {
	members := slices.DeleteFunc(slices.Clone(catalog), func(s served) bool { return !slices.Contains(s.categories, q.name) })
	if len(members) > 0 && !q.qualified {
		return fmt.Errorf("%q is a category, not a resource: name what you want of %s", q, strings.Join(groupResources(members), ","))
	}
	return missing(q, q.nearest(slices.Concat(builtins, catalog)))
}

func missing(q Query, nearest string) error {
	if nearest == "" || nearest == q.spelling {
		return api.Errorf(api.NotFound, "the server has no resource %q; waiting for it", q)
	}
	return api.Errorf(api.NotFound, "the server has no resource %q (did you mean %q?); waiting for it", q, nearest)
}
