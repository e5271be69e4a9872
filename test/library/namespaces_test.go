package library_test

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/steadywatch/steadywatch/test/rig"
)

var configMapResource = rig.ConfigMaps.Resource.GroupResource()

func TestRightsInTheNamedNamespacesAreEnough(t *testing.T) {
	shortParallel(t)
	user, namespaces := plane.User(t), []string{plane.Namespace(t), plane.Namespace(t)}
	for _, namespace := range namespaces {
		user.Grant(t, namespace, configMapResource, "list", "watch")
	}
	s := readEvents(t, rig.Follow(t, user.Config(t), options{Resources: []string{"cm"}, Namespaces: namespaces}))
	awaitReady(t, s.follower)
	for _, namespace := range namespaces {
		create(t, rig.ConfigMaps, namespace, "a")
		s.next("ADDED a")
	}
	if warnings := s.Warnings(); len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestAForbiddenNamespaceHarmsNoOther(t *testing.T) {
	shortParallel(t)
	user, team := plane.User(t), rand.String(8)
	member := metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{"team": team}}
	open, closed := plane.CreateNamespace(t, member), plane.CreateNamespace(t, member)
	user.Grant(t, "", schema.GroupResource{Resource: "namespaces"}, "list", "watch")
	user.Grant(t, open, configMapResource, "list", "watch")
	create(t, rig.ConfigMaps, closed, "hidden")
	readers := []*eventReader{
		readEvents(t, rig.Follow(t, user.Config(t), options{Resources: []string{"cm"}, Namespaces: []string{closed, open}})),
		readEvents(t, rig.Follow(t, user.Config(t), options{Resources: []string{"cm"}, NamespaceSelector: "team=" + team})),
	}
	for _, s := range readers {
		awaitUnready(t, s.follower, closed, "forbidden")
		rig.Await(t, func() error {
			for _, status := range s.Status() {
				if status.Live == (status.Namespace == closed) {
					return fmt.Errorf("%s: live is %v", status.Name, status.Live)
				}
			}
			return nil
		})
	}
	create(t, rig.ConfigMaps, open, "a")
	for _, s := range readers {
		s.next("ADDED a")
	}
	user.Grant(t, closed, configMapResource, "list", "watch")
	for _, s := range readers {
		s.next("ADDED hidden initial")
		awaitReady(t, s.follower)
	}
}

func TestASelectedNamespaceAppearsIsRelabelledGoesAndComesBack(t *testing.T) {
	shortParallel(t)
	team := rand.String(8)
	member := metav1.ObjectMeta{Name: "test-" + team, Labels: map[string]string{"team": team}}
	relabel := func(value string) {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"team":%q}}}`, value)
		_, err := plane.Client.CoreV1().Namespaces().Patch(t.Context(), member.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		rig.Must(t, err)
	}
	s := readEvents(t, rig.Follow(t, plane.Config(), options{Resources: []string{"cm"}, NamespaceSelector: "team=" + team}))
	awaitReady(t, s.follower)

	create(t, rig.ConfigMaps, plane.CreateNamespace(t, member), "a")
	s.next("ADDED a")
	for range 2 {
		relabel("other")
		s.next("DELETED a")
		relabel(team)
		s.next("ADDED a")
	}
	plane.RemoveNamespace(t, member.Name)
	s.next("DELETED a")
	create(t, rig.ConfigMaps, plane.CreateNamespace(t, member), "a")
	s.next("ADDED a")

	seen := map[string]bool{}
	for _, e := range s.Events.All() {
		if seen[e.ID] {
			t.Errorf("a %s repeats the ID %s", e.Type, e.ID)
		}
		seen[e.ID] = true
	}
}
