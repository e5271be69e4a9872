package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An input holds the objects that matter to a Pod.
type input struct {
	workloads []workload
	others    map[reference][]object // one for each namespace
}

// A reference is how a Pod names an object of its own namespace.
type reference struct{ kind, name string }

// A workload is an object that has a Pod or a template of one.
type workload struct {
	kind, name, namespace string
	isCustom              bool // Kubernetes does not have its kind, so the sidecar may not suit it.
	annotations           object
	template              object // has the metadata and the spec of the Pod
	line                  int    // where its document begins
}

func (w workload) String() string { return w.kind + "/" + w.name }

// is reports whether w is the NAME or KIND/NAME.
func (w workload) is(name string) bool { return name == w.name || strings.EqualFold(name, w.String()) }

func (w workload) wrap(err error) error {
	return fmt.Errorf("%s, in the document at line %d: %w", w, w.line, err)
}

// add notes a document's object, or the items of a list. The server leaves out
// the kind of the items in a list of one kind.
func (in *input) add(value any, kind schema.GroupKind, line int) {
	o, _ := value.(object)
	if apiVersion := get[string](o, "apiVersion"); apiVersion != "" {
		kind = schema.FromAPIVersionAndKind(apiVersion, get[string](o, "kind")).GroupKind()
	}
	metadata := get[object](o, "metadata")
	w := workload{
		kind: kind.Kind, name: cmp.Or(get[string](metadata, "name"), get[string](metadata, "generateName")),
		namespace: get[string](metadata, "namespace"), annotations: get[object](metadata, "annotations"),
		template: get[object](o, "spec", "template"), line: line,
	}
	switch kind.String() {
	case "ReplicationController", "ReplicaSet.apps", "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch":
	case "Pod":
		w.template = o
	case "PodTemplate":
		w.template = get[object](o, "template")
	case "CronJob.batch":
		w.template = get[object](o, "spec", "jobTemplate", "spec", "template")
	case "ServiceAccount", "ConfigMap":
		name := reference{w.kind, w.name}
		in.others[name] = append(in.others[name], o)
		return
	default:
		if itemKind, isList := strings.CutSuffix(kind.Kind, "List"); isList && slices.Contains([]string{"", "apps", "batch"}, kind.Group) {
			for _, item := range get[[]any](o, "items") {
				in.add(item, schema.GroupKind{Group: kind.Group, Kind: itemKind}, line)
			}
		}
		if items[object](w.template, "spec", "containers") == nil {
			return
		}
		w.isCustom = true
	}
	in.workloads = append(in.workloads, w)
}

// find returns the object that a Pod in this namespace refers to, or nil. A manifest need not name its namespace.
func (in *input) find(name reference, namespace string) (found object) {
	for _, o := range in.others[name] {
		switch theirs := get[string](o, "metadata", "namespace"); {
		case theirs == namespace:
			return o
		case theirs == "" || namespace == "":
			found = o
		}
	}
	return found
}
