// Package controller tests the module ctrlcache, in managers and alone, on a real kube-apiserver.
// It must compile with every version of controller-runtime that the module supports.
package controller

import (
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	rig.Main(m, func(s *rig.Suite) { plane = s.Plane(controlplane.Options{}) })
}
