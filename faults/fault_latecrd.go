package faults

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

const crds = "customresourcedefinitions.apiextensions.k8s.io"

// LateCRD hides a CustomResourceDefinition, such as "widgets.example.com", as if it were
// not installed yet. Its resource gives 404, and discovery and the lists of CRDs lack it.
// Lifting the fault installs it: each open watch of CRDs that began meanwhile gets an ADDED.
//
// For discovery that lags behind that, inject [StaleDiscovery] too, and lift it later.
func LateCRD(name string) Fault {
	if !strings.Contains(name, ".") {
		panic(fmt.Sprintf("faults.LateCRD(%q): the name must be a plural and a group", name))
	}
	resourceOf := func(r Request) string { return r.Resource.GroupResource().String() }
	return Fault{
		name: "late-crd",
		onRequest: func(x *exchange, in *Injection) error {
			switch r := x.record; {
			case isDiscovery(r):
				return StaleDiscovery(name).onRequest(x, in)
			case resourceOf(r) == name:
				return NotFound().onRequest(x, in)
			case resourceOf(r) != crds:
			case isList(r):
				x.editList(in, func(codec frame.Codec, list []byte) ([]byte, bool) { return codec.Without(list, name) })
			case r.Verb == "get" && r.Name == name && x.fire(in):
				return x.answerStatus(failure(http.StatusNotFound, fmt.Sprintf("%s %q not found", crds, name)))
			}
			return nil
		},
		onResponse: ifDecodable(func(x *exchange, in *Injection) error {
			if isWatch(x.record) && resourceOf(x.record) == crds && !in.startedAfter(x) {
				x.hideUntilLifted(in, name)
			}
			return nil
		}),
	}
}

// hideUntilLifted keeps one object out of a watch, and adds it when the fault is lifted.
func (x *exchange) hideUntilLifted(in *Injection, name string) {
	hidden := true
	x.edits = append(x.edits, func(e frame.Event) []frame.Event {
		if hidden && e.Name == name {
			x.fire(in)
			return nil
		}
		return []frame.Event{e}
	})
	// A lift wakes the stages with an empty piece.
	x.stage.filter(func(p piece, next stage) error {
		if err := next(p); err != nil || p.last || !hidden || !channel.IsClosed(in.lifted) {
			return err
		}
		hidden = false
		if e, _ := x.asNextChange(x.firstObject(name), watch.Added); e.IsChange() {
			return x.deliver(arrival{event: e, at: time.Now()})
		}
		return nil
	})
}
