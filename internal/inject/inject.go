// Package inject adds the proxy, as a sidecar, to the workloads in manifests. It owns
// what the Pod needs for that, and the edits to the text. It reads no file and
// contacts nothing.
package inject

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Options says which workloads get the sidecar, and what it is like.
type Options struct {
	// Only and Skip choose workloads, each as NAME or KIND/NAME. The others stay as they are.
	Only, Skip []string
	// SkipContainers names the containers that keep their own way to the server.
	SkipContainers []string
	// Container gets the liveness probe. The default is the Pod's default container.
	Container string
	// HostAliases sends the names of the Service "kubernetes" to the proxy too.
	HostAliases bool

	Image string
	// MemoryLimit is in bytes.
	MemoryLimit int64
	// Requests and Limits are quantities by resource. They take the place of the defaults.
	Requests, Limits map[string]string

	// Expect, MaxSilence and Flags go to the proxy. MaxSilence may be empty.
	Expect     []string
	MaxSilence string
	Flags      []string

	Logger *slog.Logger
}

// Manifests returns the input, which is YAML or JSON, with the sidecar in each chosen
// workload. It first takes out what an earlier call added. The error joins one for
// each workload that it refuses.
func Manifests(input []byte, opts Options) (string, error) {
	documents, err := split(input)
	if err != nil {
		return "", err
	}
	in := injector{Options: opts}
	have, want := make([]any, len(documents)), make([]any, len(documents))
	for i, d := range documents {
		if have[i], err = d.value(); err != nil {
			return "", fmt.Errorf("the document at line %d: %w", d.line, err)
		}
		want[i] = runtime.DeepCopyJSONValue(have[i])
		in.collect(want[i], schema.GroupKind{}, d.line)
	}
	if err := in.inject(); err != nil {
		return "", err
	}
	var out strings.Builder
	for i, d := range documents {
		text, err := d.rewrite(have[i], want[i])
		if err != nil {
			return "", fmt.Errorf("the document at line %d: %w", d.line, err)
		}
		out.WriteString(d.before + text)
	}
	for _, report := range in.reports {
		report()
	}
	return out.String(), nil
}

// An injector works through one input.
type injector struct {
	Options
	accounts  []object // its ServiceAccounts
	workloads []*pod
	reports   []func() // log what was done, unless something is refused
}

func (in *injector) later(report func()) { in.reports = append(in.reports, report) }

// collect notes a document's object, or the items of a list. The server leaves out
// the kind of the items in a list of one kind.
func (in *injector) collect(value any, kind schema.GroupKind, line int) {
	o, _ := value.(object)
	if apiVersion := get[string](o, "apiVersion"); apiVersion != "" {
		kind = schema.FromAPIVersionAndKind(apiVersion, get[string](o, "kind")).GroupKind()
	}
	var path []string // to the metadata and the spec of the Pod
	switch strings.ToLower(kind.String()) {
	case "pod":
	case "podtemplate":
		path = []string{"template"}
	case "replicationcontroller", "replicaset.apps", "deployment.apps", "statefulset.apps", "daemonset.apps", "job.batch":
		path = []string{"spec", "template"}
	case "cronjob.batch":
		path = []string{"spec", "jobTemplate", "spec", "template"}
	case "serviceaccount":
		in.accounts = append(in.accounts, o)
		return
	default:
		if itemKind, isList := strings.CutSuffix(kind.Kind, "List"); isList && slices.Contains([]string{"", "apps", "batch"}, kind.Group) {
			for _, item := range get[[]any](o, "items") {
				in.collect(item, schema.GroupKind{Group: kind.Group, Kind: itemKind}, line)
			}
		}
		return
	}
	w := workload{
		kind: kind.Kind, name: cmp.Or(get[string](o, "metadata", "name"), get[string](o, "metadata", "generateName")),
		namespace: get[string](o, "metadata", "namespace"), line: line, annotations: get[object](o, "metadata", "annotations"),
	}
	template := get[object](o, path...)
	in.workloads = append(in.workloads, &pod{
		injector: in, workload: w, template: template, spec: get[object](template, "spec"), log: in.Logger.With("workload", w.String()),
	})
}

func (in *injector) inject() error {
	var refusals []error
	for _, name := range in.Only {
		if !slices.ContainsFunc(in.workloads, func(p *pod) bool { return p.workload.is(name) }) {
			refusals = append(refusals, fmt.Errorf("--only: the input has no workload %q", name))
		}
	}
	if in.workloads == nil {
		in.later(func() { in.Logger.Warn("the input has no workload") })
	}
	for _, p := range in.workloads {
		if w := p.workload; !slices.ContainsFunc(in.Skip, w.is) && (in.Only == nil || slices.ContainsFunc(in.Only, w.is)) {
			if err := p.inject(); err != nil {
				refusals = append(refusals, fmt.Errorf("%s, in the document at line %d: %w", w, w.line, err))
			}
		}
	}
	return errors.Join(refusals...)
}

// A workload is an object that has a Pod or a template of one.
type workload struct {
	kind, name, namespace string
	annotations           object
	line                  int // where its document begins
}

func (w workload) String() string { return w.kind + "/" + w.name }

// is reports whether w is the NAME or KIND/NAME.
func (w workload) is(name string) bool { return name == w.name || strings.EqualFold(name, w.String()) }
