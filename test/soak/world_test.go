package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	selector = "shown=true"
	names    = 10 // of each resource, beside "still" and the marker
	marker   = "marker"
)

var widgetCRD = controlplane.CRD{Group: "soak.example.com", Kind: "Widget", Versions: []string{"v1"}}

var kinds = map[string]rig.Kind{
	configMaps: rig.ConfigMaps,
	widgets:    rig.Custom(widgetCRD),
	secrets:    {Resource: rig.ConfigMaps.Resource.GroupVersion().WithResource(secrets), Name: "Secret"},
}

// dataFields take the text that a mirror writes to the file [fileOf].
var dataFields = map[string]string{configMaps: "data", secrets: "stringData"}

func fileOf(resource, name string) string { return resource + "." + name }

type verb int

const (
	update verb = iota
	relabel
	remove
	recreate
	expire // deletes several objects in one revision
)

var verbs = []verb{update, update, update, update, relabel, remove, recreate, expire}

// A writeSpec is a planned write. Whatever its verb, it creates an object that is missing.
type writeSpec struct {
	resource, name string
	verb           verb
	ready          bool // what When looks at
}

// Every body has a serial number that no other has. As part of the version that
// the checkers compare, it shows that the right body came, and tells apart the
// versions that a restore has the server use twice.
func serialOf(o metav1.Object) string { return o.GetLabels()["serial"] }

func isReady(o metav1.Object) bool { return o.GetAnnotations()["ready"] == "true" }

// changeOf names a deletion by its last body, since the writer is not told its version.
func changeOf(typ check.Type, o metav1.Object) check.Change {
	version := o.GetResourceVersion()
	if typ == check.Deleted {
		version = "last"
	}
	return check.Change{Type: typ, Name: o.GetName(), UID: string(o.GetUID()), ResourceVersion: version + "#" + serialOf(o)}
}

// objectSet is the objects of one resource by name, whether selected or not.
type objectSet map[string]*unstructured.Unstructured

// world writes straight to the server, and knows what that means to a subject.
type world struct {
	namespace string
	objects   map[string]objectSet
	rounds    map[string]*check.Round
	writes    int

	// unfinished has this round's deletions that another follows with the same version.
	unfinished []check.Change

	backup   string
	backedUp map[string]objectSet
	restored bool
}

func newWorld(t *testing.T) *world {
	t.Helper()
	plane.InstallCRD(t, widgetCRD)
	w := &world{namespace: plane.Namespace(t), objects: map[string]objectSet{}, rounds: map[string]*check.Round{}}
	for _, resource := range resources {
		w.objects[resource], w.rounds[resource] = objectSet{}, new(check.Round)
		for _, name := range []string{"still", "object-0", "object-1", "object-2"} {
			rig.Must(t, w.write(t.Context(), writeSpec{resource: resource, name: name}))
		}
	}
	return w
}

// forget begins a round.
func (w *world) forget() {
	w.restored, w.unfinished = false, nil
	for resource, objects := range w.objects {
		w.rounds[resource] = new(check.Round)
		w.recordAll(resource, nil, objects)
		w.rounds[resource].Before = len(w.rounds[resource].Written)
	}
}

func (w *world) write(ctx context.Context, in writeSpec) error {
	kind, old := kinds[in.resource], w.objects[in.resource][in.name]
	if old != nil && in.verb == expire {
		return w.expire(ctx, in.resource, in.name)
	}
	client := plane.Dynamic.Resource(kind.Resource).Namespace(w.namespace)
	if old != nil && (in.verb == remove || in.verb == recreate) {
		if err := client.Delete(ctx, in.name, metav1.DeleteOptions{}); err != nil {
			return fmt.Errorf("delete %+v: %w", in, err)
		}
		w.writes++
		w.record(in.resource, old, nil)
		delete(w.objects[in.resource], in.name)
		if old = nil; in.verb == remove {
			return nil
		}
	}

	w.writes++
	next := new(unstructured.Unstructured)
	next.SetGroupVersionKind(kind.Resource.GroupVersion().WithKind(kind.Name))
	next.SetName(in.name)
	next.SetLabels(map[string]string{
		"shown":  strconv.FormatBool((old == nil || isShown(old)) != (in.verb == relabel)),
		"serial": strconv.Itoa(w.writes), // A Secret's annotations are not saved.
	})
	next.SetAnnotations(map[string]string{"ready": strconv.FormatBool(in.ready)})
	if field := dataFields[in.resource]; field != "" {
		next.Object[field] = map[string]any{fileOf(in.resource, in.name): serialOf(next)}
	}
	var err error
	if old == nil {
		next, err = client.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next.SetResourceVersion(old.GetResourceVersion())
		next, err = client.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write %+v: %w", in, err)
	}
	w.record(in.resource, old, next)
	w.objects[in.resource][in.name] = next
	return nil
}

// expire deletes an object, and up to three whose names follow.
func (w *world) expire(ctx context.Context, resource, from string) error {
	objects := w.objects[resource]
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(objects)), func(name string) bool { return name < from || name == "still" })
	names = names[:min(len(names), 4)]
	round := w.rounds[resource]
	first := len(round.Written)
	for _, name := range names {
		w.writes++
		w.record(resource, objects[name], nil)
		delete(objects, name)
	}
	for i := first; i < len(round.Written)-1; i++ {
		w.unfinished = append(w.unfinished, round.Written[i].Change)
	}
	return plane.DeleteTogether(ctx, kinds[resource].Resource, w.namespace, names...)
}

func isShown(o *unstructured.Unstructured) bool { return o != nil && o.GetLabels()["shown"] == "true" }

// record notes how one name has changed, as seen through the selector.
func (w *world) record(resource string, from, to *unstructured.Unstructured) {
	note := func(typ check.Type, o *unstructured.Unstructured) {
		t := w.rounds[resource]
		t.Written = append(t.Written, check.Write{Change: changeOf(typ, o), Ready: typ != check.Deleted && isReady(o), AfterRestore: w.restored, At: time.Now()})
	}
	switch {
	case from == to:
	case isShown(from) && isShown(to) && from.GetUID() == to.GetUID():
		note(check.Modified, to)
	default:
		if isShown(from) {
			note(check.Deleted, from)
		}
		if isShown(to) {
			note(check.Added, to)
		}
	}
}

func (w *world) recordAll(resource string, from, to objectSet) {
	all := slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to))
	slices.Sort(all)
	for _, name := range slices.Compact(all) {
		w.record(resource, from[name], to[name])
	}
}

// writeMarkers makes a change to each resource that every subject must report.
func (w *world) writeMarkers(ctx context.Context) (err error) {
	for _, resource := range resources {
		err = errors.Join(err, w.write(ctx, writeSpec{resource, marker, recreate, true}))
	}
	return err
}

func (w *world) cause(ctx context.Context, u serverFault) (err error) {
	switch u {
	case snapshot:
		w.backedUp = map[string]objectSet{}
		for resource, objects := range w.objects {
			w.backedUp[resource] = maps.Clone(objects)
		}
		w.backup, err = plane.Snapshot(ctx)
		return err
	case compaction:
		// etcd refuses to compact one revision twice.
		if err := w.write(ctx, writeSpec{resource: secrets, name: "object-0"}); err != nil {
			return err
		}
		return plane.Compact(ctx)
	case restart:
		err = plane.RestartAPIServer(ctx)
	case restore:
		err = w.restore(ctx, 0)
	case bumpedRestore:
		err = w.restore(ctx, 1<<16)
	}
	if err != nil {
		return err
	}
	return rig.Poll(ctx, func() error { // A ready server may not serve its custom resources yet.
		_, err := plane.Dynamic.Resource(widgetCRD.Resource()).Namespace(w.namespace).List(ctx, metav1.ListOptions{})
		return err
	})
}

// restore is recorded as the changes that undo what was lost.
func (w *world) restore(ctx context.Context, bump uint64) error {
	for resource, objects := range w.objects {
		w.recordAll(resource, objects, w.backedUp[resource])
	}
	w.objects, w.restored = w.backedUp, true
	return errors.Join(plane.Restore(ctx, w.backup, bump), os.Remove(w.backup))
}

// selection gives the version of each selected object, by name.
func (w *world) selection(resource string) map[string]string {
	versions := map[string]string{}
	for name, o := range w.objects[resource] {
		if isShown(o) {
			versions[name] = changeOf(check.Added, o).ResourceVersion
		}
	}
	return versions
}
