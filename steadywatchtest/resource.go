package steadywatchtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// Resource describes a custom resource, as its CustomResourceDefinition does. Group,
// Version and Kind are required.
type Resource struct {
	Group, Version, Kind string

	// Plural is by default guessed from Kind: "widgets", "policies".
	Plural     string
	ShortNames []string

	ClusterScoped bool

	// SelectableFields may stand in a field selector: "spec.color". The name and the
	// namespace always may.
	SelectableFields []string
}

// Install serves a custom resource, also to Watchers that are waiting for it.
//
// Given the Group, Version and Kind of a built-in kind, it serves that version in place of
// the stable one, and ignores the other fields. Do that before you put such objects.
func (s *Server) Install(resource Resource) {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.install(resource); err != nil {
		s.tb.Fatalf("steadywatchtest: Install %s.%s: %v", resource.Kind, resource.Group, err)
	}
}

func (s *Server) install(resource Resource) error {
	kind := schema.GroupVersionKind{Group: resource.Group, Version: resource.Version, Kind: resource.Kind}
	if isBuiltIn(kind) {
		r := builtInResource(kind)
		if _, served := s.served[kind.GroupKind()]; served && len(s.api.Written(r, simapi.Selection{})) > 0 {
			return errors.New("objects of the kind have been put already")
		}
		s.serve(r)
		return nil
	}

	r := simapi.Resource{
		Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Plural: cmp.Or(resource.Plural, plural(kind)),
		ShortNames: slices.Clone(resource.ShortNames), ClusterScoped: resource.ClusterScoped,
	}
	for _, field := range resource.SelectableFields {
		r.Fields = append(r.Fields, strings.TrimPrefix(field, ".")) // A definition has the dot.
	}
	if err := s.checkCustom(r); err != nil {
		return err
	}
	s.serve(r)
	// A waiting Watcher follows the definitions, and so looks again at once.
	s.api.Put(definitions, r.GVR().GroupResource().String(), definition(r))
	return nil
}

func (s *Server) checkCustom(r simapi.Resource) error {
	if !strings.Contains(r.Group, ".") || len(validation.IsDNS1123Subdomain(r.Group)) > 0 {
		return fmt.Errorf("it is no built-in kind at %q, and the Group is not a domain such as example.com", r.Version)
	}
	for _, name := range [][2]string{{"Version", r.Version}, {"Kind", strings.ToLower(r.Kind)}, {"Plural", r.Plural}} {
		if faults := validation.IsDNS1035Label(name[1]); len(faults) > 0 {
			return fmt.Errorf("invalid %s %q: %s", name[0], name[1], strings.Join(faults, "; "))
		}
	}
	for _, other := range s.served {
		if other.Group == r.Group && (other.Kind == r.Kind || other.Plural == r.Plural) {
			return fmt.Errorf("the server has %s already, at %s", other.GVR().GroupResource(), other.Version)
		}
	}
	return nil
}

func (s *Server) serve(r simapi.Resource) {
	s.served[r.GVK().GroupKind()] = r
	s.api.Install(r)
}

// definition returns the JSON of an established CustomResourceDefinition.
func definition(r simapi.Resource) string {
	scope := "Namespaced"
	if r.ClusterScoped {
		scope = "Cluster"
	}
	return fmt.Sprintf(`{
		"spec": {"group": %q, "scope": %q, "names": {"kind": %q, "plural": %q}, "versions": [{"name": %q, "served": true, "storage": true}]},
		"status": {"conditions": [{"type": "Established", "status": "True"}]}
	}`, r.Group, scope, r.Kind, r.Plural, r.Version)
}
