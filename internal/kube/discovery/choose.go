package discovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// choose picks from a catalog. The built-in one is in order of preference, and
// lacks the versions that are not stable.
func (t Type) choose(q Query, catalog []served, builtin bool) (api.Resource, error) {
	var matches []served
	for _, interpretation := range q.interpretations() {
		if matches = interpretation.matches(catalog); len(matches) > 0 {
			q = interpretation
			break
		}
	}
	if len(matches) == 0 {
		return api.Resource{}, unknown(q, catalog)
	}
	if q.version != "" && t.Version != "" && q.version != t.Version {
		return api.Resource{}, fmt.Errorf("wrong version: %s does not decode as %s", q, t)
	}
	matches = prefer(matches, func(s served) bool { return t.fits(s.Resource) })
	matches = prefer(matches, func(s served) bool { return s.watchable })
	matches = prefer(matches, func(s served) bool { return ownedByKubernetes(s.Group) })
	first := matches[0]
	if names := groupResources(matches); len(names) > 1 && !builtin {
		return api.Resource{}, fmt.Errorf("resource %q is ambiguous: name one of %s", q, strings.Join(names, ", "))
	}
	if err := t.checkKind(first.Resource); err != nil {
		return api.Resource{}, err
	}
	if !first.watchable {
		return api.Resource{}, fmt.Errorf("%s cannot be watched: the server does not offer the watch verb for it", first.GroupResource())
	}

	version := cmp.Or(q.version, t.Version, first.Version)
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

// checkKind refuses a wrong kind, which protobuf would decode without an error.
func (t Type) checkKind(r api.Resource) error {
	if t.fits(r) {
		return nil
	}
	return fmt.Errorf("wrong kind: %s holds %s, which does not decode as %s", r.GroupResource(), r.Kind, t)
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
