package simapi

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource describes a type that the server can serve.
type Resource struct {
	Group, Version, Plural, Kind string

	ShortNames    []string
	ClusterScoped bool
	Fields        []string // what a field selector may name, beside name and namespace

	// Scheme has the Go type of a built-in kind outside the core and apps groups. Without
	// one, such a kind is served as a custom resource is, with no protobuf.
	Scheme *runtime.Scheme

	// Uncached leaves it without a watch cache, as Events are. Its watches get no
	// bookmarks, and make storage replay its history: see [Server.Replayed].
	Uncached bool

	// Aggregated makes it behave as a minimal extension server: versions look
	// like x7, there are no bookmarks or streaming lists, and every watch begins
	// by replaying all objects as ADDED.
	Aggregated bool

	// MixedFormats makes it behave as a gateway to several clusters: a listed object
	// has a plain version, and all other versions look like w7. It has no streaming lists.
	MixedFormats bool

	// MixedListFormats is the reverse: a listed object's version looks like l7.
	MixedListFormats bool

	// VersionOffset is added to its versions, as if it had an etcd of its own.
	VersionOffset int64

	// Unwatchable makes a watch fail with 405 and leaves lists without a version, as for metrics.
	Unwatchable bool
}

// The built-in resources, and two more to give to [Server.Install].
var (
	Namespaces  = Resource{Version: "v1", Plural: "namespaces", Kind: "Namespace", ShortNames: []string{"ns"}, ClusterScoped: true}
	Nodes       = Resource{Version: "v1", Plural: "nodes", Kind: "Node", ShortNames: []string{"no"}, ClusterScoped: true}
	Pods        = Resource{Version: "v1", Plural: "pods", Kind: "Pod", ShortNames: []string{"po"}, Fields: []string{"spec.nodeName", "status.phase"}}
	ConfigMaps  = Resource{Version: "v1", Plural: "configmaps", Kind: "ConfigMap", ShortNames: []string{"cm"}}
	Deployments = Resource{Group: "apps", Version: "v1", Plural: "deployments", Kind: "Deployment", ShortNames: []string{"deploy"}}

	Events  = Resource{Version: "v1", Plural: "events", Kind: "Event", ShortNames: []string{"ev"}, Uncached: true}
	Widgets = Resource{Group: "example.com", Version: "v1", Plural: "widgets", Kind: "Widget", ShortNames: []string{"wd"}}
)

// GVR returns the group, version and plural.
func (r Resource) GVR() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Plural}
}

// GVK returns the group, version and kind.
func (r Resource) GVK() schema.GroupVersionKind {
	return r.GVR().GroupVersion().WithKind(r.Kind)
}

func (r Resource) builtIn() bool { return r.typed(r.GVK()) != nil }

// typed returns a new value of a kind's Go type, or nil if it has none.
func (r Resource) typed(kind schema.GroupVersionKind) runtime.Object {
	for _, s := range []*runtime.Scheme{r.Scheme, scheme} {
		if s != nil && s.Recognizes(kind) {
			return value(s.New(kind))
		}
	}
	return nil
}

func (r Resource) cached() bool { return !r.Uncached && !r.Aggregated }

func (r Resource) version(revision int64) string {
	number := strconv.FormatInt(revision+r.VersionOffset, 10)
	if r.Aggregated {
		return "x" + number
	}
	return number
}

// formatVersion returns a version as it is anywhere but in a listed object.
func (r Resource) formatVersion(version string) string {
	if r.MixedFormats {
		return "w" + version
	}
	return version
}

// revision is the reverse of version and formatVersion.
func (r Resource) revision(version string) (int64, error) {
	if r.MixedFormats {
		version = strings.TrimPrefix(version, "w")
	}
	n, err := strconv.ParseInt(version, 10, 64)
	return n - r.VersionOffset, err
}

// Install serves a resource. If its group and plural are served already, this is
// a change of its definition: the objects stay, under the new version alone, open
// watches end, and older positions have expired.
func (s *Server) Install(r Resource) {
	s.lock()
	defer s.mu.Unlock()
	c := s.collections[r.GVR().GroupResource()]
	if c == nil {
		c = &collection{contents: contents{objects: map[string]*object{}}}
		s.collections[r.GVR().GroupResource()] = c
	}
	s.revision++
	c.resource, c.served = r, true
	c.restart(s.revision)
	s.wake()
}

// Uninstall deletes a resource's objects and then the resource, as deleting a
// CustomResourceDefinition does. Open watches see the deletions and end.
func (s *Server) Uninstall(r Resource) {
	s.lock()
	defer s.mu.Unlock()
	c := s.collection(r)
	for _, o := range sorted(c.objects) {
		s.delete(c, o.key)
	}
	s.revision++
	c.served = false
	c.restart(s.revision)
	s.wake()
}
