package simapi

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// Selection narrows a resource. The zero value selects everything.
type Selection struct{ Namespace, Labels, Fields string }

type filter struct {
	resource  Resource
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (sel Selection) compile(r Resource) (filter, error) {
	byLabel, err := labels.Parse(sel.Labels)
	if err != nil {
		return filter{}, err
	}
	byField, err := fields.ParseSelector(sel.Fields)
	if err != nil {
		return filter{}, err
	}
	known := append([]string{"metadata.name", "metadata.namespace"}, r.Fields...)
	for _, need := range byField.Requirements() {
		if !slices.Contains(known, need.Field) {
			return filter{}, fmt.Errorf("field label not supported: %s", need.Field)
		}
	}
	return filter{r, sel.Namespace, byLabel, byField}, nil
}

func (f filter) matches(o *object) bool {
	if o == nil || (f.namespace != "" && f.namespace != o.GetNamespace()) {
		return false
	}
	values := fields.Set{}
	for _, need := range f.fields.Requirements() {
		values[need.Field] = f.field(o, need.Field)
	}
	return f.fields.Matches(values) && f.labels.Matches(labels.Set(o.GetLabels()))
}

// builtInFields are the fields whose name is not their path, or that are not empty when
// unset. The first of the paths that is set gives the value.
var builtInFields = map[string]struct {
	paths []string
	unset string
}{
	"source":             {paths: []string{"source.component", "reportingComponent"}},
	"spec.hostNetwork":   {[]string{"spec.hostNetwork"}, "false"},
	"spec.unschedulable": {[]string{"spec.unschedulable"}, "false"},
	"status.replicas":    {[]string{"status.replicas"}, "0"},
	"status.successful":  {[]string{"status.succeeded"}, "0"},
}

// field returns the text with which a field selector is compared.
func (f filter) field(o *object, name string) string {
	field, special := builtInFields[name]
	if !special || !f.resource.builtIn() {
		field.paths, field.unset = []string{name}, ""
	}
	for _, path := range field.paths {
		if v, _, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(path, ".")...); v != nil {
			return fmt.Sprint(v)
		}
	}
	return field.unset
}

// pick returns the matching objects in order of key.
func (f filter) pick(objects map[string]*object) []*object {
	return slices.DeleteFunc(sorted(objects), func(o *object) bool { return !f.matches(o) })
}

// An event is a write as one watch sees it.
type event struct {
	kind    watch.EventType
	object  *object
	version string
}

func (f filter) see(w write) (event, bool) {
	switch was, is := f.matches(w.before), f.matches(w.after); {
	case was && is:
		return event{watch.Modified, w.after, w.after.GetResourceVersion()}, true
	case is:
		return event{watch.Added, w.after, w.after.GetResourceVersion()}, true
	case was: // the old body under the new version, also when it only left the selection
		return event{watch.Deleted, w.before, f.resource.version(w.revision)}, true
	}
	return event{}, false
}
