package limits_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// The server's own limits, none of which a flag can raise.
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/server/config.go#L465
const (
	serverRequest = 3 << 20 // of a request's body
	serverStored  = 2 << 20 // of what its etcd client sends
	serverDepth   = 10_000  // of the JSON that it reads

	// fieldsV1 is four levels down, and has an object in place of each value.
	managedLevels = 5
)

// listedDepth is that of the deepest custom resource that the server can list. Before
// 1.33 it encodes a list whole, and the list's own two levels count.
func listedDepth() int {
	if controlplane.Before("1.33") {
		return serverDepth - 2
	}
	return serverDepth
}

// managedDepth is that of the deepest managedFields to try. Kubernetes 1.24 runs out
// of time for the request while it works out a hundred levels.
func managedDepth() int {
	if controlplane.Before("1.30") {
		return 16
	}
	return listedDepth()
}

// A collection is a target whose objects hold any JSON.
type collection struct {
	rig.Target
	create func(name, content string) error
}

// revisions keep raw JSON. Sent as protobuf, it is stored without escapes, and its
// depth is counted apart from the object's.
func revisions(t *testing.T) collection {
	t.Helper()
	s := collection{Target: rig.NewTarget(t, plane, rig.Kind{Resource: appsv1.SchemeGroupVersion.WithResource("controllerrevisions")})}
	s.create = func(name, content string) error {
		revision := &appsv1.ControllerRevision{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: runtime.RawExtension{Raw: []byte(content)}}
		return plane.Client.AppsV1().RESTClient().Post().UseProtobufAsDefault().AbsPath(s.Path()).Body(revision).Do(t.Context()).Error()
	}
	return s
}

func widgets(t *testing.T) collection {
	t.Helper()
	crd := controlplane.NewCRD("Widget")
	plane.InstallCRD(t, crd)
	s := collection{Target: rig.NewTarget(t, plane, rig.Custom(crd))}
	s.create = func(name, content string) error {
		body := fmt.Appendf(nil, `{"apiVersion":"%s/v1","kind":"Widget","metadata":{"name":%q},"data":%s}`, crd.Group, name, content)
		return plane.Client.AppsV1().RESTClient().Post().AbsPath(s.Path()).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(t.Context()).Error()
	}
	return s
}

// escapable is of a character for which JSON takes six.
func escapable(length int) string { return `{"a":"` + strings.Repeat("<", length) + `"}` }

func lists(depth int) string {
	return `{"a":` + strings.Repeat("[", depth-1) + "1" + strings.Repeat("]", depth-1) + "}"
}

func maps(depth int) string { return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth) }

// depthOf will do for JSON whose strings have no brackets.
func depthOf(body []byte) (deepest int) {
	depth := 0
	for _, c := range body {
		switch c {
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
		}
	}
	return deepest
}

func TestTheServerTakesNothingLarger(t *testing.T) {
	t.Parallel()
	s := revisions(t)
	if err := s.create("a", escapable(serverStored)); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("vs. %d", serverStored)) {
		t.Errorf("with etcd's limit raised, an object of 2 MiB got %v", err)
	}
	if err := s.create("a", escapable(serverRequest)); !apierrors.IsRequestEntityTooLargeError(err) {
		t.Errorf("a request of 3 MiB got %v", err)
	}
}

func TestTheServerTakesNoDeeperCustomResource(t *testing.T) {
	t.Parallel()
	if err := widgets(t).create("a", lists(serverDepth)); !apierrors.IsBadRequest(err) {
		t.Errorf("an object of depth %d got %v", serverDepth+1, err)
	}
}
