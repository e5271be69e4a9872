package standby

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

const (
	leases  = "/apis/coordination.k8s.io/v1/namespaces/shop/leases/"
	peering = "/apis/kopf.dev/v1/clusterkopfpeerings/default"
)

// lease has just been renewed.
func lease(name, holder string) string { return leaseAt(time.Now().String(), name, holder, 15) }

func leaseAt(version, name, holder string, seconds int) string {
	const format = `{"metadata":{"name":%q,"resourceVersion":%q},"spec":{"holderIdentity":%q,"leaseDurationSeconds":%d}}`
	return fmt.Sprintf(format, name, version, holder, seconds)
}

func protobufLease() string {
	l := coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: time.Now().String()}}
	l.Spec = coordinationv1.LeaseSpec{HolderIdentity: new("other"), LeaseDurationSeconds: new(int32(137))}
	return inProtobuf(&l)
}

func inProtobuf(o interface{ Marshal() ([]byte, error) }) string {
	return "k8s\x00" + string(testkit.Value((&runtime.Unknown{Raw: testkit.Value(o.Marshal())}).Marshal()))
}

func TestAnEmptyConfigMapOfAPodIsALock(t *testing.T) {
	for _, test := range []struct {
		owner  string
		data   map[string]string
		isLock bool
	}{{"Pod", nil, true}, {"Deployment", nil, false}, {"Pod", map[string]string{"a": "b"}, false}} {
		c := corev1.ConfigMap{Data: test.data}
		c.OwnerReferences = []metav1.OwnerReference{{Kind: test.owner, Name: "leader"}}
		for _, body := range [][]byte{testkit.Value(json.Marshal(c)), []byte(inProtobuf(&c))} {
			_, l, isLock := parseLock("configmaps", body)
			testkit.Equal(t, isLock && l.holder == "leader" && !l.expires, test.isLock, string(body))
		}
	}
}

// peers has the client's entry with priority 5, and another.
func peers(priority int, age time.Duration) string {
	const entry, layout = `{"priority":%d,"lifetime":60,"lastseen":%q}`, "2006-01-02T15:04:05.000000+00:00"
	now := time.Now().UTC()
	return fmt.Sprintf(`{"status":{"own":`+entry+`,"other":`+entry+`}}`, 5, now.Format(layout), priority, now.Add(-age).Format(layout))
}

type client struct {
	*Election
	turn int
}

func (c client) got(method, path string, status int, body string) {
	c.Answered(method, path, status, func() []byte { return []byte(body) })
}

func (c client) reads(name, holder string) {
	c.got(http.MethodGet, leases+name, http.StatusOK, lease(name, holder))
}

func (c client) readsUnrenewed(seconds int) {
	c.got(http.MethodGet, leases+"a", http.StatusOK, leaseAt("1", "a", "other", seconds))
}

func (c client) writes(name string) {
	c.got(http.MethodPut, leases+name, http.StatusOK, lease(name, "own"))
}

func TestWhoIsAStandby(t *testing.T) {
	for name, test := range map[string]struct {
		every   time.Duration
		turn    func(client)
		standby bool
	}{
		"waits for a Lease":      {2 * time.Second, func(c client) { c.reads("a", "other") }, true},
		"waits for a long Lease": {2 * time.Minute, func(c client) { c.got(http.MethodGet, leases+"a", http.StatusOK, protobufLease()) }, true},
		"watches a Lease":        {5 * time.Second, func(c client) { c.LeaseChanged("shop", []byte(lease("a", "other"))) }, true},
		"is throttled": {2 * time.Second, func(c client) {
			if c.turn == 0 {
				c.reads("a", "other")
			}
			c.got(http.MethodGet, leases+"a", http.StatusTooManyRequests, "")
		}, true},
		"has lost the Lease": {time.Second, func(c client) {
			if c.turn == 0 {
				c.writes("a")
			}
			c.reads("a", "other")
		}, true},
		"waits for a Lease that never expires": {10 * time.Second, func(c client) { c.readsUnrenewed(0) }, true},
		"fails to take an expired Lease": {10 * time.Second, func(c client) {
			c.readsUnrenewed(5)
			c.got(http.MethodPut, leases+"a", http.StatusInternalServerError, "")
		}, true},
		"Kopf with a lower priority": {55 * time.Second, func(c client) { c.got(http.MethodPatch, peering, http.StatusOK, peers(9, time.Second)) }, true},
		"Kopf with the same":         {55 * time.Second, func(c client) { c.got(http.MethodPatch, peering, http.StatusOK, peers(5, time.Second)) }, true},

		"Kopf with a higher priority":  {55 * time.Second, func(c client) { c.got(http.MethodPatch, peering, http.StatusOK, peers(1, time.Second)) }, false},
		"Kopf whose peer is dead":      {55 * time.Second, func(c client) { c.got(http.MethodPatch, peering, http.StatusOK, peers(9, time.Hour)) }, false},
		"leads":                        {10 * time.Second, func(c client) { c.reads("a", "own"); c.writes("a"); c.reads("a", "own") }, false},
		"leads and reads another":      {2 * time.Second, func(c client) { c.writes("a"); c.reads("b", "other") }, false},
		"reads a Lease now and then":   {time.Minute, func(c client) { c.reads("a", "other") }, false},
		"reads a free Lease":           {2 * time.Second, func(c client) { c.reads("a", "") }, false},
		"reads an absent Lease":        {2 * time.Second, func(c client) { c.got(http.MethodGet, leases+"a", http.StatusNotFound, "") }, false},
		"may not read a Lease":         {2 * time.Second, func(c client) { c.got(http.MethodGet, leases+"a", http.StatusForbidden, "") }, false},
		"reads an expired Lease":       {10 * time.Second, func(c client) { c.readsUnrenewed(5) }, false},
		"reads many Leases, each once": {10 * time.Second, func(c client) { c.reads(fmt.Sprint(c.turn), "other") }, false},
		"reads a long Lease now and then": {10 * time.Minute, func(c client) {
			c.got(http.MethodGet, leases+"a", http.StatusOK, leaseAt(fmt.Sprint(c.turn), "a", "other", 3600))
		}, false},
		"may not take an expired Lease": {10 * time.Second, func(c client) {
			c.readsUnrenewed(5)
			c.got(http.MethodPut, leases+"a", http.StatusForbidden, "")
		}, false},
		"reads a ConfigMap that names the annotation": {2 * time.Second, func(c client) {
			c.got(http.MethodGet, "/api/v1/namespaces/shop/configmaps/a", http.StatusOK, `{"data":{"a":"`+lockAnnotation+`"}}`)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var until time.Time
				e := New(slog.New(slog.DiscardHandler), func(t time.Time) { until = t })
				for turn := range 10 {
					test.turn(client{e, turn})
					if turn > 4 || turn > 0 && test.standby {
						testkit.Equal(t, []bool{time.Until(until) > 0, time.Until(until) > test.every}, []bool{test.standby, test.standby}, "now, and at the next turn")
					}
					time.Sleep(test.every)
				}
			})
		})
	}
}

// client-go waits up to 2.2 times its retry period, which is a minute in OpenShift's setting for one node.
func TestTheFirstReadOfALongLeaseLastsUntilTheSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var until time.Time
		c := client{Election: New(slog.New(slog.DiscardHandler), func(t time.Time) { until = t })}
		c.readsUnrenewed(270)
		testkit.Equal(t, time.Until(until) > 132*time.Second, true)
	})
}
