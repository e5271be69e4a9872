package discovery

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// served is a resource at one version, with all its names.
type served struct {
	api.Resource
	singular   string
	short      []string
	categories []string
	watchable  bool
}

// Query is a resource as the user spelled it: NAME[.VERSION][.GROUP], where NAME
// is the plural, the singular, the kind or a short name.
type Query struct {
	spelling             string
	name, version, group string
	qualified            bool // the group was given, even if as the empty one
}

var (
	spellingPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)*\.?$`)
	versionPattern  = regexp.MustCompile(`^v[0-9]+((alpha|beta)[0-9]+)?$`)
)

// Parse refuses what could never name a resource.
func Parse(spelling string) (Query, error) {
	lower := strings.ToLower(spelling)
	if len(lower) > 400 || !spellingPattern.MatchString(lower) {
		return Query{}, fmt.Errorf("invalid resource %.100q: want a name such as pods, deployments.apps or widgets.v1.example.com", spelling)
	}
	q := Query{spelling: spelling}
	q.name, q.group, q.qualified = strings.Cut(lower, ".")
	if version, group, _ := strings.Cut(q.group, "."); versionPattern.MatchString(version) {
		q.version, q.group = version, group
	}
	q.group = strings.TrimSuffix(q.group, ".")
	return q, nil
}

// Exactly returns the query for one version of one resource.
func Exactly(gvr schema.GroupVersionResource) Query {
	return Query{spelling: gvr.GroupResource().String(), name: gvr.Resource, version: gvr.Version, group: gvr.Group, qualified: true}
}

func (q Query) String() string { return q.spelling }

// interpretations returns what the spelling may mean, most likely first. The second
// part may be a version of any form, or the start of the group. See
// https://github.com/kubernetes/apimachinery/blob/v0.34.0/pkg/runtime/schema/group_version.go#L24
func (q Query) interpretations() []Query {
	other := q
	if q.version != "" {
		other.version, other.group = "", q.version+"."+q.group
	} else if version, group, ok := strings.Cut(q.group, "."); ok {
		other.version, other.group = version, group
	} else {
		return []Query{q}
	}
	return []Query{q, other}
}

// mayBeIn reports whether the query may name a resource of a group.
func (q Query) mayBeIn(group string) bool {
	return !q.qualified || slices.ContainsFunc(q.interpretations(), func(q Query) bool { return strings.HasPrefix(group+".", q.group+".") })
}

// listedIn returns all in a catalog that the query may name.
func (q Query) listedIn(catalog []served) (listed []api.Resource) {
	for _, interpretation := range q.interpretations() {
		for _, s := range interpretation.matches(catalog) {
			listed = append(listed, s.Resource)
		}
	}
	return listed
}

// narrowedTo returns the query for a resource that q has found. It has a version
// only if the user chose one: the "v1" of cogs.v1.example may belong to the group.
func (q Query) narrowedTo(r api.Resource) Query {
	narrow := Query{spelling: r.GroupResource().String(), name: r.Resource, group: r.Group, qualified: true}
	for _, interpretation := range q.interpretations() {
		if interpretation.version == r.Version && strings.HasPrefix(r.Group, interpretation.group) {
			narrow.version = r.Version
		}
	}
	return narrow
}

// matches returns every version of what the query names, in the catalog's order.
// As in kubectl, a full name ranks above a short one, and a whole group above a prefix.
func (q Query) matches(catalog []served) []served {
	var best []served
	bestRank := 0
	for _, s := range catalog {
		switch rank := q.rank(s); {
		case rank > bestRank:
			best, bestRank = []served{s}, rank
		case rank == bestRank && rank > 0:
			best = append(best, s)
		}
	}
	return best
}

func (q Query) rank(s served) int {
	rank := 1
	switch {
	case q.name == s.GroupVersionResource.Resource, q.name == s.singular, strings.EqualFold(q.name, s.Kind):
		rank++
	case !slices.Contains(s.short, q.name):
		return 0
	}
	switch {
	case !q.qualified:
	case q.group == s.Group:
		rank += 2
	case !strings.HasPrefix(s.Group, q.group+"."):
		return 0
	}
	return rank
}

// nearest returns the name that the user most likely meant, or "".
func (q Query) nearest(catalog []served) string {
	typed := q.name
	if q.group != "" {
		typed += "." + q.group
	}
	var best string
	bestDistance := min(len(q.name)/3+1, 3) + 1
	for _, s := range catalog {
		for _, name := range []string{s.GroupVersionResource.Resource, strings.ToLower(s.Kind)} {
			spelled := name
			if q.qualified {
				spelled = strings.TrimSuffix(name+"."+s.Group, ".")
			}
			distance := levenshtein.ComputeDistance(typed, spelled)
			if name == q.name { // The right name, perhaps in the wrong group.
				distance = min(distance, 2)
			}
			if s.watchable && distance < bestDistance {
				best, bestDistance = s.GroupResource().String(), distance
			}
		}
	}
	return best
}

// Type is a Go type from k8s.io/api, which fits one kind at one version.
type Type struct {
	Package string // the folder above the version: "core", "apps", "rbac"
	Version string
	Kind    string
}

func (t Type) String() string { return t.Package + "/" + t.Version + "." + t.Kind }

// fits reports whether the type is some version of the resource.
func (t Type) fits(r api.Resource) bool {
	if t == (Type{}) {
		return true
	}
	folder, _, _ := strings.Cut(r.Group, ".")
	switch r.Group {
	case "":
		folder = "core"
	case "internal.apiserver.k8s.io":
		folder = "apiserverinternal"
	}
	return t.Kind == r.Kind && t.Package == folder && ownedByKubernetes(r.Group)
}

func ownedByKubernetes(group string) bool {
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// ParseAll calls [Parse] for each spelling.
func ParseAll(spellings []string) (_ []Query, err error) {
	queries := make([]Query, len(spellings))
	for i, spelling := range spellings {
		if queries[i], err = Parse(spelling); err != nil {
			return nil, err
		}
	}
	return queries, nil
}
