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
		values[need.Field], _, _ = unstructured.NestedString(o.Object, strings.Split(need.Field, ".")...)
	}
	return f.fields.Matches(values) && f.labels.Matches(labels.Set(o.GetLabels()))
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
