package simtest_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// isWithin reports whether rights to a selection, and to nothing else, allow a request.
func isWithin(s simapi.Selection, r simapi.Request) bool {
	for _, need := range fields.ParseSelectorOrDie(s.Fields).Requirements() {
		// This is how the server finds the name for RBAC's resourceNames.
		// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/request/requestinfo.go#L248
		if value, _ := fields.ParseSelectorOrDie(r.Query.Get("fieldSelector")).RequiresExactMatch(need.Field); value != need.Value {
			return false
		}
	}
	return r.Verb != simapi.Get && r.Resource == simapi.Pods.GVR() && (s.Namespace == "" || r.Namespace == s.Namespace) &&
		(s.Labels == "" || slices.Contains(strings.Split(r.Query.Get("labelSelector"), ","), s.Labels))
}

func TestEveryRequestStaysWithinTheSelectionAtScale(t *testing.T) {
	for name, selection := range map[string]simapi.Selection{
		"a node":      {Fields: "spec.nodeName=n1"},
		"a label":     {Labels: "app=web"},
		"a namespace": {Namespace: "shop"},
		"a name":      {Namespace: "shop", Fields: "metadata.name=web"},
	} {
		t.Run(name, func(t *testing.T) {
			eachWayToList(t, func(t tb, c *cluster) {
				c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
				c.refuse(func(r simapi.Request) error {
					if r.Verb == simapi.Discover || isWithin(selection, r) {
						return nil
					}
					t.Errorf("outside the selection: %s?%s", r.Path, r.Query.Encode())
					return r.Forbidden()
				})
				write := func() { c.Put(simapi.Pods, "shop/web", onNode("n1"), `{"metadata":{"labels":{"app":"web"}}}`) }
				write()
				backup := c.Snapshot()
				f := follow(c, podOptions{
					Namespaces: []string{selection.Namespace}, LabelSelector: selection.Labels, FieldSelector: selection.Fields,
					AuditEvery: time.Minute,
				})
				f.of(simapi.Pods, selection)
				for _, disturb := range []func(){
					func() { pass(5 * time.Minute) },
					func() { c.inject(faults.Reset(), faults.Once()) },
					func() {
						c.inject(faults.Status(http.StatusServiceUnavailable), faults.For(time.Minute), faults.Interrupt())
					},
					func() { c.gap(write) },
					func() { c.Restore(backup) },
				} {
					disturb()
					pass(recovery)
					audits := f.stats().Audits
					write()
					pass(3 * time.Minute)
					f.settles(recovery, check.NetDifference)
					testkit.Equal(t, f.stats().Audits >= audits+2, true, "audits go on")
				}
			})
		})
	}
}
