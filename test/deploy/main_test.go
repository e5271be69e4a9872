//go:build unix

// Package deploy_test applies the manifests of deploy/ to a real kube-apiserver,
// and plays the kubelet for their Pods. On Linux it starts injected Pods in
// namespaces of their own, which needs user namespaces, util-linux and ip.
//
// With -image it has "make image" build each variant, unpacks them, and runs the
// command in their roots, where it finds the cluster as it would in a Pod.
package deploy_test

import (
	"flag"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	inImage = flag.Bool("image", false, "build the images, and run in their root file systems; needs Linux with user namespaces")
	all     = flag.Bool("all", false, "also run Python and Helm, which need micromamba, and the kopf on PATH")
)

var (
	cluster         *controlplane.ControlPlane
	binary, kubectl string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		if *inImage {
			buildImages(s)
			binary = images[plain].resolve(programPath)
		} else {
			binary = s.Command()
		}
		// Where a watch can stream a list, follow gets by without the right to list.
		// The manifests must serve the other servers too.
		flags := []string{controlplane.AdmitServiceAccounts}
		if !controlplane.Before("1.27") {
			flags = append(flags, "--feature-gates=WatchList=false")
		}
		kubectl, cluster = s.Kubectl(), s.Plane(controlplane.Options{Flags: flags})
	})
}
