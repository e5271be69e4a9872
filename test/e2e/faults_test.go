package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/rig"
)

func TestFaults(t *testing.T) {
	t.Parallel()
	for _, fault := range rig.Faults {
		if !fault.Exclusive {
			runFault(t, fault, rig.ConfigMaps, rig.Library[corev1.ConfigMap])
		}
	}
}

func TestExclusiveFaults(t *testing.T) {
	for _, fault := range rig.Faults {
		if fault.Exclusive {
			runFault(t, fault, rig.ConfigMaps, rig.Library[corev1.ConfigMap])
		}
	}
	runFault(t, rig.Compaction, rig.Events, rig.Library[corev1.Event])
}

// runFault runs a fault for full and metadata-only watches.
func runFault(t *testing.T, fault rig.Fault, kind rig.Kind, full rig.StartClient) {
	t.Helper()
	for name, client := range map[string]rig.StartClient{"full": full, "metadata": rig.Library[metav1.PartialObjectMetadata]} {
		t.Run(fault.Name+"/"+name, func(t *testing.T) {
			if !fault.Exclusive {
				t.Parallel()
			}
			fault.Run(t, plane, kind, client)
		})
	}
}
