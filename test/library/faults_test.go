package library_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/rig"
)

// A subject is a kind of resource and a way to follow it.
type subject struct {
	name   string
	kind   rig.Kind
	client rig.StartClient
}

var (
	fullObjects   = subject{"full", rig.ConfigMaps, rig.Library[corev1.ConfigMap]}
	metadataOnly  = subject{"metadata", rig.ConfigMaps, rig.Library[metav1.PartialObjectMetadata]}
	clusterScoped = subject{"cluster-scoped", rig.ClusterRoles, rig.Library[rbacv1.ClusterRole]}
	uncached      = subject{"uncached", rig.Events, rig.Library[corev1.Event]}

	uncachedMetadata = subject{"uncached metadata", rig.Events, rig.Library[metav1.PartialObjectMetadata]}
)

// stagger sets the subjects apart, since all scenes starting at once would keep
// two cores from answering within the limits under test.
const stagger = 12 * time.Second

func TestFaults(t *testing.T) {
	t.Parallel()
	runFaults(t, false)
}

func TestExclusiveFaults(t *testing.T) {
	runFaults(t, true)
	runFault(t, rig.Compaction, uncached, uncachedMetadata)
}

func runFaults(t *testing.T, exclusive bool) {
	t.Helper()
	for _, fault := range rig.Faults {
		if fault.Exclusive == exclusive {
			runFault(t, fault, fullObjects, metadataOnly, clusterScoped, uncached)
		}
	}
}

func runFault(t *testing.T, fault rig.Fault, subjects ...subject) {
	t.Helper()
	for i, s := range subjects {
		t.Run(fault.Name+"/"+s.name, func(t *testing.T) {
			if !fault.Exclusive {
				t.Parallel()
			}
			if !fault.Exclusive && !fault.Idle {
				rig.Must(t, rig.Sleep(t.Context(), time.Duration(i)*stagger))
			}
			fault.Run(t, plane, s.kind, s.client)
		})
	}
}
