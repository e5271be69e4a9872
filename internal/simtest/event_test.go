package simtest_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// widget is a type of the kind that a user writes for a custom resource.
type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Size int `json:"size"`
	} `json:"spec"`
}

// podView is the part of a Pod that shows whether it arrived whole.
type podView struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
}

func TestEveryKindOfT(t *testing.T) {
	t.Run("built-in", func(t *testing.T) {
		eachWayToList(t, arrivesAs[corev1.Pod]("application/vnd.kubernetes.protobuf", "north"))
	})
	t.Run("own struct", func(t *testing.T) { eachWayToList(t, arrivesAs[podView]("application/json", "north")) })
	t.Run("Unstructured", func(t *testing.T) {
		eachWayToList(t, arrivesAs[unstructured.Unstructured]("application/json", "north"))
	})
	t.Run("RawMessage", func(t *testing.T) { eachWayToList(t, arrivesAs[json.RawMessage]("application/json", "north")) })
	t.Run("metadata", func(t *testing.T) {
		eachWayToList(t, arrivesAs[metav1.PartialObjectMetadata]("as=PartialObjectMetadata", ""))
	})
}

// arrivesAs checks listed, watched and inferred events: how they travel, their
// identity, and that the body has its kind.
func arrivesAs[T any](accept, node string) scenario {
	return func(t tb, c *cluster) {
		c.Put(simapi.Pods, "shop/a", `{"spec":{"nodeName":"north"}}`)
		f := follow(c, steadywatch.Options[T]{})
		asked := c.Requests()
		if first, _, _ := strings.Cut(asked[len(asked)-1].Accept, ","); !strings.Contains(first, accept) {
			t.Errorf("asked for %q, want %q", first, accept)
		}
		c.put("shop/a")
		f.expect("ADDED shop/a initial", "MODIFIED shop/a")
		c.gap(func() { c.Delete(simapi.Pods, "shop/a") })
		f.settles(recovery, check.Converged)
		f.expect("DELETED shop/a inferred")

		for _, e := range f.Events.All() {
			var got, want podView
			want.APIVersion, want.Kind, want.Metadata.Name = "v1", "Pod", "a"
			if !e.Inferred {
				want.Spec.NodeName = node
			}
			body, err := json.Marshal(e.Object)
			holds(t, err)
			holds(t, json.Unmarshal(body, &got))
			testkit.Equal(t, got, want, string(e.Type)+" body")
			if e.Resource != simapi.Pods.GVR() || e.Attempt != 1 || e.Old != nil || e.Err != nil {
				t.Errorf("event = %+v", e)
			}
		}
	}
}

func TestABuiltInTypeRefusesAnotherKind(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Put(simapi.ConfigMaps, "shop/a")
		f := start(c, podOptions{Resources: []string{"configmaps"}}, nil)
		testkit.Mentions(t, f.awaitEnd(), "Pod", "ConfigMap")
		f.expect()
	})
}

func TestAnObjectThatDoesNotDecodeIsOneEventWithErr(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		const bad, good = `{"spec":{"size":"large"}}`, `{"spec":{"size":3}}`
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/bad", bad)
		c.Put(simapi.Widgets, "shop/good", good)
		f := follow(c, steadywatch.Options[widget]{Resources: []string{"widgets"}})
		c.Put(simapi.Widgets, "shop/good", bad)
		c.Put(simapi.Widgets, "shop/bad", good)
		f.expect("ADDED shop/bad initial", "ADDED shop/good initial", "MODIFIED shop/good", "MODIFIED shop/bad")

		for i, e := range f.Events.All() {
			size := 3
			if i%2 == 0 {
				size = 0
				testkit.Mentions(t, e.Err, "size")
			}
			if e.Object == nil || e.Object.Name != e.Name || e.Object.Spec.Size != size || (e.Err == nil) != (size == 3) {
				t.Errorf("event %d = %+v, want size %d", i, e, size)
			}
		}
		c.Restart()
		c.gap(func() { c.Put(simapi.Widgets, "shop/new") })
		pass(recovery)
		f.expect("ADDED shop/new inferred")
	})
}

func TestAWatchedChangeHasOneIDInEveryReplica(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var replicas []*run
		for _, r := range representations {
			replica := r.start(c)
			replica.awaitSync(time.Second)
			replicas = append(replicas, replica)
		}
		c.churn(5 * time.Second)
		for _, replica := range replicas {
			replica.settles(time.Second, check.Lossless) // distinct changes have distinct IDs
			testkit.Equal(t, replica.Acknowledged.All(), replicas[0].Acknowledged.All(), "events")
		}
		hex := regexp.MustCompile(`^[0-9a-f]{32}$`)
		for _, e := range replicas[0].Acknowledged.All() {
			if !hex.MatchString(e.ID) {
				t.Fatalf("ID = %q", e.ID)
			}
		}
	})
}

func TestAHandlerMayKeepItsEvents(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, steadywatch.Options[json.RawMessage]{})
		c.churn(10 * time.Second)
		f.settles(time.Second, check.Lossless)
		for _, e := range f.Events.All() {
			var body metav1.PartialObjectMetadata
			holds(t, json.Unmarshal(*e.Object, &body))
			testkit.Equal(t, body.ResourceVersion, e.ResourceVersion, "version in the body")
		}
	})
}

func TestSyncedFollowsTheFirstListAndEachGap(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{SendSynced: true})
		f.expect("ADDED shop/a initial", "SYNCED")
		if e := f.last(); e.Object != nil || e.ResourceVersion != f.status().ResourceVersion {
			t.Errorf("Synced = %+v, want no object and the position", e)
		}
		pass(5 * maxSilence)
		f.expect()
		c.gap(func() { c.Delete(simapi.Pods, "shop/a") })
		pass(recovery)
		f.expect("DELETED shop/a inferred", "SYNCED")
	})
}

func TestSkipExistingDropsOnlyTheFirstList(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a", "shop/b")
		f := follow(c, podOptions{SkipExisting: true})
		c.put("shop/a")
		f.expect("MODIFIED shop/a")
		c.gap(func() { c.put("shop/c") })
		pass(recovery)
		f.expect("ADDED shop/c inferred")
	})
}

func TestAReusedNameIsDeletedThenAdded(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/a", "shop/still")
		f := follow(c, podOptions{})
		f.expect("ADDED shop/a initial", "ADDED shop/still initial")
		c.gap(func() {
			c.Delete(simapi.Pods, "shop/a")
			c.put("shop/a", "shop/brief")
			c.Delete(simapi.Pods, "shop/brief")
		})
		f.settles(recovery, check.Converged)
		f.expect("DELETED shop/a inferred", "ADDED shop/a inferred")
		testkit.Equal(t, f.status().Objects, 2, "objects")
	})
}

// A receiver that serves several clusters drops events by their IDs.
func TestTwoClustersAtOnePositionShareNoSyncedID(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		options := podOptions{SendSynced: true}
		one, other := follow(c, options).last(), follow(newCluster(t, faults.Options{}), options).last()
		testkit.Equal(t, other.ResourceVersion, one.ResourceVersion, "position")
		if one.ID == other.ID || !regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(one.ID) {
			t.Errorf("the IDs are %s and %s", one.ID, other.ID)
		}
	})
}
