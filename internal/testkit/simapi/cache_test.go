package simapi_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// answer describes the answer to a list of Pods in one namespace, and how long it took.
func answer(t *testing.T, s *simapi.Server, opts metav1.ListOptions) string {
	t.Helper()
	began := time.Now()
	list, err := ok(dynamic.NewForConfig(s.Config())).Resource(simapi.Pods.GVR()).Namespace("shop").List(t.Context(), opts)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("[%s]@%s in %v", names(list), list.GetResourceVersion(), time.Since(began))
}

// watchFor starts a watch, and returns a function that waits for its events.
func watchFor(t *testing.T, s *simapi.Server, r simapi.Resource, from string, seconds int64) func() string {
	t.Helper()
	w := ok(client(s, r).Watch(t.Context(), metav1.ListOptions{ResourceVersion: from, TimeoutSeconds: &seconds, AllowWatchBookmarks: true}))
	seen := make(chan string, 1)
	go func() { seen <- drain(w) }()
	return func() string { return <-seen }
}

func notOlderThan(version string) metav1.ListOptions {
	return metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}
}

func TestAConsistentListStartsTheBookmarksOfAQuietResource(t *testing.T) {
	for old, want := range map[bool]string{false: "BOOKMARK @9, BOOKMARK @9, BOOKMARK @9", true: ""} {
		synctest.Test(t, func(t *testing.T) {
			s := simapi.New()
			s.Set(func(b *simapi.Behavior) { b.LeaseRenewals, b.OldServer = true, old })
			from := s.Put(simapi.Pods, "shop/a", `{"spec":{"nodeName":"n1"}}`)
			testkit.Equal(t, watchFor(t, s, simapi.Pods, from, 35)(), "")
			events := watchFor(t, s, simapi.Pods, from, 150)
			testkit.Equal(t, answer(t, s, metav1.ListOptions{FieldSelector: "spec.nodeName=n1,metadata.name=steadywatch-probe"}), "[]@9 in 0s")
			testkit.Equal(t, s.Requests()[2].IsVersionRead(), true)
			testkit.Equal(t, events(), want)
		})
	}
}

func TestAStuckCacheServesOnlyConsistentLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simapi.New()
		events := watchFor(t, s, simapi.Pods, "5", 100)
		s.Put(simapi.Pods, "shop/a")
		s.Set(func(b *simapi.Behavior) { b.StuckCaches = []string{"pods"} })
		s.Put(simapi.Pods, "shop/b")
		testkit.Equal(t, answer(t, s, metav1.ListOptions{}), "[a b]@7 in 3s")
		testkit.Equal(t, answer(t, s, metav1.ListOptions{ResourceVersion: "0"}), "[a]@6 in 0s")
		testkit.Equal(t, answer(t, s, notOlderThan("7")), "Timeout: Too large resource version: 7, current: 6")
		streaming := notOlderThan("")
		streaming.SendInitialEvents = new(true)
		testkit.Equal(t, drain(ok(client(s, simapi.Pods).Watch(t.Context(), streaming))), "ERROR 504")
		testkit.Equal(t, events(), "ADDED a@6, BOOKMARK @6, BOOKMARK @6")

		s.Set(func(b *simapi.Behavior) { b.StuckCaches = nil })
		testkit.Equal(t, answer(t, s, notOlderThan("7")), "[a b]@7 in 0s")
	})
}

func TestOnlyAnExactReadOfOneNameShowsARestoreUnderTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simapi.New()
		backup := s.Snapshot()
		events := watchFor(t, s, simapi.Pods, s.Put(simapi.Pods, "shop/lost"), 1)
		s.RestoreStorage(backup)
		exact := metav1.ListOptions{ResourceVersion: "6", ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		testkit.Equal(t, answer(t, s, metav1.ListOptions{}), "[lost]@6 in 0s")
		testkit.Equal(t, answer(t, s, exact), "[lost]@6 in 0s")
		exact.FieldSelector = "metadata.name=x"
		testkit.Equal(t, answer(t, s, exact), "Timeout: Too large resource version: 6, current: 5")
		s.Put(simapi.Pods, "shop/unseen")
		s.Put(simapi.Pods, "shop/seen")
		testkit.Equal(t, events(), "ADDED seen@7")
		testkit.Equal(t, answer(t, s, metav1.ListOptions{}), "[lost seen]@7 in 0s")
	})
}

func TestWatchesOfEventsReplayStorageAndGetNoBookmarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simapi.New()
		s.Install(simapi.Events)
		from := s.Put(simapi.Events, "shop/a")
		s.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
		for range 2 {
			testkit.Equal(t, watchFor(t, s, simapi.Events, from, 100)(), "")
		}
		testkit.Equal(t, s.Replayed(), 10)
		s.Compact()
		testkit.Equal(t, watchFor(t, s, simapi.Events, from, 100)(), "ERROR 410")
	})
}
