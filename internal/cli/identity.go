package cli

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/rule/expr"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// credentialName matches the headers and the query parameters that are taken to
// log in, and so may be rotated.
var credentialName = regexp.MustCompile(`(?i)auth($|[^o]|oriz)|token|secret|passw|cookie|credential|signature|(api|access).?key|^(key|sig)$`)

// identity names the job by what it selects, what it sends and where to, and by
// the Lease and the shared state that are its own. How it connects, logs in, waits
// and reports plays no part, nor does any local path: replicas differ in those.
//
// Two jobs with one identity lose events, and one job with two only repeats a few.
// So what is in doubt belongs here. A trait must add nothing while it has its
// default, or each new flag would rename every job.
func (f *follow) identity() sink.Job {
	var traits []string
	add := func(kind string, values ...string) {
		for _, value := range values {
			if value != "" {
				traits = append(traits, fmt.Sprintf("%s=%q", kind, value))
			}
		}
	}

	for _, spelling := range f.selection.resources {
		add("resource", canonicalResource(spelling))
	}
	add("namespace", f.namespaces...)
	add("namespace-selector", labelTerms(f.selection.namespaceSelector)...)
	add("selector", labelTerms(f.selection.labelSelector)...)
	for _, term := range fields.ParseSelectorOrDie(f.selection.fieldSelector).Requirements() {
		add("field-selector", term.Field+string(term.Operator)+term.Value)
	}
	c := &f.conditions
	for kind, sources := range map[string]expressions{"when": c.whenSources, "on-change": c.onChangeSources, "filter": c.filterSources} {
		for _, source := range sources {
			add(kind, expr.Normalize(source))
		}
	}
	for name, on := range map[string]bool{"metadata-only": f.metadataOnly, "keep-objects": f.keepObjects, "skip-existing": f.skipExisting} {
		if on {
			add("flag", name)
		}
	}
	add("secret-values", f.delivery.secrets.choice)

	// Each stream drops its own repeats, so the servers' addresses do not matter.
	if n := &f.delivery.nats; n.url != "" {
		add("nats", n.stream+" "+n.prefix)
	}
	if w := &f.delivery.webhook.options; w.URL != nil {
		add("webhook", strings.ToLower(w.URL.Host)+"/"+strings.TrimPrefix(w.URL.Path, "/"))
		for kind, settings := range map[string]map[string][]string{"query": w.URL.Query(), "header": w.Header} {
			for name, values := range settings {
				if !credentialName.MatchString(name) {
					add(kind, name+"="+strings.Join(values, ","))
				}
			}
		}
	}
	if f.election.lease != "" {
		add("lease", f.election.namespace+"/"+f.election.name)
	}
	add("bucket", f.state.bucket)

	slices.Sort(traits)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(traits), "\n")))
	return sink.Job(sum[:])
}

// canonicalResource gives all spellings of a built-in resource one name. Only a
// server knows the names of any other.
func canonicalResource(spelling string) string {
	if q, err := discovery.Parse(spelling); err == nil && !q.Builtin().Empty() {
		return q.Builtin().String()
	}
	return strings.ToLower(spelling)
}

// labelTerms takes a selector that has been checked.
func labelTerms(selector string) (terms []string) {
	requirements, _ := labels.ParseToRequirements(selector)
	for _, r := range requirements {
		terms = append(terms, strings.Replace(r.String(), "==", "=", 1))
	}
	return terms
}
