package cli

import (
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/rule"
)

// selection is what to follow: the arguments, and the flags that narrow them.
type selection struct {
	rule.Selection
	allNamespaces bool
}

func (s *selection) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVarP(&s.Namespaces, "namespace", "n", nil, "Follow this `namespace`; repeat it for several (default: the context's)")
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "Follow all namespaces")
	flags.Var((*selector)(&s.NamespaceSelector), "namespace-selector", "Follow the namespaces whose labels match this `selector`, as they come and go")
	flags.VarP((*selector)(&s.LabelSelector), "selector", "l", "Follow the objects whose labels match this `selector`, such as app=web,tier!=cache")
	flags.Var((*selector)(&s.FieldSelector), "field-selector", "Follow the objects whose fields match this `selector`, such as status.phase=Running")
}

// complete reads the arguments, and checks them and the flags. The library
// would refuse the same mistakes, but in the words of its options.
func (s *selection) complete(args []string) error {
	resources, name, err := parseTarget(args)
	if err != nil {
		return err
	}
	s.Resources = resources
	if len(s.Namespaces) > 0 && s.NamespaceSelector != "" {
		return usagef("--namespace and --namespace-selector cannot be combined")
	}
	for _, ns := range s.Namespaces {
		if len(validation.ValidateNamespaceName(ns, false)) > 0 {
			return usagef("--namespace: %q is not a namespace: a name has up to 63 lower-case letters, digits and inner hyphens", ns)
		}
	}
	if s.allNamespaces {
		s.Namespaces = nil // as in kubectl, where an alias often supplies -n
	}
	if _, err := labels.Parse(s.NamespaceSelector); err != nil {
		return usagef("--namespace-selector %q: %w", s.NamespaceSelector, err)
	}
	if _, err := labels.Parse(s.LabelSelector); err != nil {
		return usagef("--selector %q: %w", s.LabelSelector, err)
	}
	if _, err := fields.ParseSelector(s.FieldSelector); err != nil {
		return usagef("--field-selector %q: %w", s.FieldSelector, err)
	}
	if name != "" {
		byName := fields.OneTermEqualSelector("metadata.name", name).String()
		s.FieldSelector = strings.TrimPrefix(s.FieldSelector+","+byName, ",")
	}
	return nil
}

// namespacesOr returns the namespaces to follow, where none means all or those
// of the selector. fallback applies when no flag chooses namespaces.
func (s *selection) namespacesOr(fallback string) []string {
	if len(s.Namespaces) == 0 && !s.severalNamespaces() {
		return []string{fallback}
	}
	return s.Namespaces
}

func (s *selection) severalNamespaces() bool {
	return s.allNamespaces || s.NamespaceSelector != "" || len(s.Namespaces) > 1
}

// parseTarget reads RESOURCE[,RESOURCE…] [NAME] or RESOURCE/NAME.
func parseTarget(args []string) (resources []string, name string, err error) {
	if len(args) == 0 {
		return nil, "", usagef("name a resource to follow, such as pods")
	}
	list, name, named := strings.Cut(args[0], "/")
	switch {
	case len(args) > 2, named && len(args) > 1:
		return nil, "", usagef("too many arguments in %q: separate resources with commas, and give at most one NAME", strings.Join(args, " "))
	case named && strings.Contains(list, ","):
		return nil, "", usagef("%q: RESOURCE/NAME takes one resource; put a space before a NAME that several share", args[0])
	case len(args) == 2:
		name, named = args[1], true
	}
	for resource := range strings.SplitSeq(list, ",") {
		if resource == "" || strings.ContainsFunc(resource, unicode.IsSpace) {
			return nil, "", usagef("%q has an empty resource or a space: write them as in pods,services", list)
		}
		if !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	if named {
		err = checkName(name)
	}
	return resources, name, err
}

// checkName refuses a name that no object can have. What else a name
// may hold depends on the resource: "system:node" is a ClusterRole.
func checkName(name string) error {
	if problems := rest.IsValidPathSegmentName(name); len(problems) > 0 {
		return usagef("NAME %q %s", name, strings.Join(problems, " and "))
	}
	switch {
	case strings.TrimSpace(name) == "":
		return usagef("NAME is empty")
	case strings.ContainsAny(name, ",*="):
		return usagef("NAME %q is not one name: to follow several objects, use --selector or --field-selector", name)
	}
	return nil
}
