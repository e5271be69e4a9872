package faults_test

import (
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestNoInitialEventsEndLetsLaterEventsPass(t *testing.T) {
	forEachKindOfWatch(t, func(b *fixture) {
		in := b.Inject(faults.NoInitialEventsEnd())
		time.AfterFunc(time.Second, b.server.create)
		testkit.Equal(b.t, b.watch("sendInitialEvents=true"), "ADDED 1 @0s, ADDED 2 @0s, ADDED 3 @1s, end @10s")
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "ADDED 3 @0s, end @10s")
		testkit.Equal(b.t, in.Fired(), 1)
	})
}

func TestCloseWithinVersionLosesAChangeForWhoResumesFromIt(t *testing.T) {
	forEachKindOfWatch(t, func(b *fixture) {
		transcript, _ := b.watchThrough(faults.CloseWithinVersion(), faults.Once())
		testkit.Equal(b.t, transcript, "ADDED 4 @3s, end @3s")
		testkit.Equal(b.t, b.watch("resourceVersion=4"), "end @10s")
		testkit.Equal(b.t, b.watch("resourceVersion=3"), "ADDED 4 @0s, end @10s")
	})
}

func TestCloseWithinVersionHitsAQuietWatchWithSpuriousChanges(t *testing.T) {
	forEachKindOfWatch(t, func(b *fixture) {
		b.Inject(faults.CloseWithinVersion())
		testkit.Equal(b.t, b.watch("sendInitialEvents=true"), "ADDED 1 @0s, ADDED 2 @0s, BOOKMARK 2 @0s, end @10s")
		b.Inject(faults.SpuriousChanges(2))
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "MODIFIED 3 @0s, end @0s")
	})
}

func TestLateCRDComesWhenItIsLifted(t *testing.T) {
	const (
		crds    = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
		widgets = "/apis/example.com/v1/widgets"
	)
	forEachKindOfWatch(t, func(b *fixture) {
		b.server.objects[0].Name = "widgets.example.com"
		in := b.Inject(faults.LateCRD("widgets.example.com"))
		b.path = widgets
		testkit.Equal(b.t, b.list(""), `404 "404 page not found\n"`)
		b.path = crds + "/widgets.example.com"
		testkit.Equal(b.t, b.list(""), "404 NotFound")
		b.path = crds
		testkit.Equal(b.t, b.list(""), "1 items at 2")
		testkit.Equal(b.t, b.watch("sendInitialEvents=true"), "ADDED 2 @0s, BOOKMARK 2 @0s, end @10s")

		time.AfterFunc(time.Second, in.Lift)
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "ADDED 3 @1s, end @10s")
		testkit.Equal(b.t, b.list(""), "2 items at 2")
		b.path = widgets
		testkit.Equal(b.t, b.list(""), "2 items at 2")
	})
}
