package monitor

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// form is a way to read the server's version. Each stays within a stream's selection, since
// the user's rights may end there.
type form int

// The forms, cheapest first.
const (
	// With a name and a namespace, the server reads one key.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/registry/generic/registry/store.go#L404
	oneName      form = iota
	anyNamespace      // for a resource without namespaces after all
	firstObject       // for a server that refuses the selector
	noLimit           // for one that refuses the limit
	streaming         // for a user who may watch and not list
)

func (f form) oneKey() bool { return f <= anyNamespace }

// selection returns what the form reads of s. ok is false if it does not apply.
func (f form) selection(s api.Selection) (_ api.Selection, ok bool) {
	s.Media = api.Metadata
	// A proxy has no kind, and does not know whether the resource has namespaces.
	allNamespaces := s.Namespace == "" && (s.Resource.Namespaced || s.Resource.Kind == "")
	switch f {
	case oneName:
		if allNamespaces {
			s.Namespace = metav1.NamespaceDefault
		}
	case anyNamespace:
		return s.Probe(), allNamespaces
	case firstObject:
		return s, s.Probe().Fields != s.Fields
	case noLimit, streaming:
	}
	return s.Probe(), true
}

func (f form) request(s api.Selection) api.Request {
	switch f {
	case noLimit:
		return s.List(0, "")
	case streaming:
		return s.StreamingList()
	default:
		return s.List(1, "")
	}
}

// helpsAfter reports whether the form is worth a request, once the one before it was refused.
func (f form) helpsAfter(cause api.Cause) bool {
	switch f {
	case noLimit:
		return cause == api.Invalid
	case streaming:
		return cause == api.Forbidden
	default:
		return true
	}
}

// readFunc makes one request, and returns the version of its list.
type readFunc func(context.Context, api.Request) (uint64, error)

// ReadVersion returns the version at which the server is, by the cheapest request that it
// accepts. read makes one request.
func ReadVersion(ctx context.Context, s api.Selection, read func(context.Context, api.Request) (uint64, error)) (uint64, error) {
	version, _, err := readVersion(ctx, s, oneName, read)
	return version, err
}

// readVersion tries the forms from the given one on, while the server refuses them.
func readVersion(ctx context.Context, s api.Selection, from form, read readFunc) (version uint64, _ form, err error) {
	var refusal error
	for f := from; f <= streaming; f++ {
		selection, ok := f.selection(s)
		if !ok || refusal != nil && !f.helpsAfter(api.CauseOf(refusal)) {
			continue
		}
		if version, err = read(ctx, f.request(selection)); !refusesForm(err) {
			return version, f, err
		}
		refusal = err
	}
	return 0, from, refusal
}

// refusesForm reports whether a request in another form might get another answer.
func refusesForm(err error) bool {
	switch api.CauseOf(err) {
	case api.Invalid, api.Forbidden, api.NotFound, api.Unsupported:
		return api.RetryAfter(err) == 0
	default:
		return false
	}
}
