package library_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestRestore(t *testing.T) {
	t.Parallel()
	own := ownPlane(t, controlplane.Options{})
	crd := controlplane.NewCRD("Widget")
	own.InstallCRD(t, crd)
	subjects := []subject{
		fullObjects, metadataOnly, uncached, uncachedMetadata,
		{"JSON", rig.ConfigMaps, rig.Library[body]},
		{"custom", rig.Custom(crd), rig.Library[unstructured.Unstructured]},
	}

	for name, bump := range map[string]uint64{"without a bump": 0, "with a bump": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			r := beforeRestore(t, own, own.Config(), subjects)
			rig.Must(t, own.Restore(t.Context(), r.backup, bump))
			r.converges()
		})
	}

	t.Run("hidden by new writes", func(t *testing.T) {
		proxy := rig.NewProxy(t, own.Config(), faults.Options{})
		r := beforeRestore(t, own, proxy.Config(), subjects)
		away := proxy.Inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
		proxy.AwaitFired(away, len(subjects))
		// Pages encode an object in another way than a watch, which is no change.
		proxy.Inject(faults.NoStreamingLists())
		reached := own.Revision()
		rig.Must(t, own.Restore(t.Context(), r.backup, 0))
		r.rewriteAtTheSameVersions()
		r.advanceTo(reached + 10)
		away.Lift()
		r.converges()
	})
}

// These sort before all else, so a list meets them before any sign of a restore.
// There are several, since the server's own writes may take a version.
var rewritten = []string{"again-a", "again-b", "again-c"}

// restore is a backup, and clients that have seen writes which it lacks.
type restore struct {
	t         *testing.T
	plane     *controlplane.ControlPlane
	backup    string
	filler    *rig.Writer // uses up revisions
	observers []*observer
}

type observer struct {
	rig.Client
	name   string
	writer *rig.Writer
	seen   int              // events before the restore
	lost   map[string]int64 // the last version of each rewritten object
}

func beforeRestore(t *testing.T, plane *controlplane.ControlPlane, cfg *rest.Config, subjects []subject) *restore {
	t.Helper()
	ctx := t.Context()
	r := &restore{t: t, plane: plane, filler: rig.NewWriter(plane, rig.NewTarget(t, plane, rig.ConfigMaps))}
	rig.Must(t, r.filler.Create(ctx, "filler", nil))
	for _, s := range subjects {
		target := rig.NewTarget(t, plane, s.kind)
		w := &observer{name: s.name, writer: rig.NewWriter(plane, target), lost: map[string]int64{}}
		for _, name := range append([]string{"changed", "gone", "reborn", "still", "touched"}, rewritten...) {
			rig.Must(t, w.writer.Create(ctx, name, nil))
		}
		w.Client = s.client(t, cfg, target, rig.DefaultMaxSilence)
		r.observers = append(r.observers, w)
	}
	for _, w := range r.observers {
		rig.CatchUp(t, w, w.writer, len(w.writer.Written()))
		rig.Must(t, w.writer.Modify(ctx, "touched", 0))
	}

	var err error
	r.backup, err = plane.Snapshot(ctx)
	rig.Must(t, err)
	r.advanceTo(plane.Revision() + 30) // room for the writes of a server that starts
	for _, name := range rewritten {
		for _, w := range r.observers {
			w.lost[name] = r.modify(w.writer, name)
		}
		r.advanceTo(plane.Revision() + 3)
	}
	for _, w := range r.observers {
		rig.Must(t, w.writer.Modify(ctx, "changed", 0))
		rig.Must(t, w.writer.Delete(ctx, "gone"))
		rig.Must(t, w.writer.Create(ctx, "new", nil))
		rig.Must(t, w.writer.Delete(ctx, "reborn"))
		rig.Must(t, w.writer.Create(ctx, "reborn", nil))
		w.seen = len(rig.CatchUp(t, w, w.writer, len(w.writer.Written())).Delivered)
	}
	return r
}

// modify returns the object's new version.
func (r *restore) modify(w *rig.Writer, name string) int64 {
	rig.Must(r.t, w.Modify(r.t.Context(), name, 0))
	written := w.Written()
	version, err := strconv.ParseInt(written[len(written)-1].ResourceVersion, 10, 64)
	rig.Must(r.t, err)
	return version
}

func (r *restore) advanceTo(revision int64) {
	for r.plane.Revision() < revision {
		r.modify(r.filler, "filler")
	}
}

func (r *restore) rewriteAtTheSameVersions() {
	hit := map[*observer]bool{}
	for _, name := range rewritten {
		for _, w := range r.observers {
			r.advanceTo(w.lost[name] - 1)
			if r.modify(w.writer, name) == w.lost[name] {
				hit[w] = true
			}
		}
	}
	testkit.Equal(r.t, len(hit), len(r.observers), "clients with an object at a reused version")
}

// converges is called when the server is back.
func (r *restore) converges() {
	t, back := r.t, time.Now()
	want := []string{
		"ADDED gone", "ADDED reborn", "DELETED new", "DELETED reborn",
		"MODIFIED again-a", "MODIFIED again-b", "MODIFIED again-c", "MODIFIED changed",
	}
	for _, w := range r.observers {
		rig.Await(t, func() error { return w.inferred(want) })
	}
	took := time.Since(back)
	t.Logf("converged after %v", took.Round(time.Millisecond))
	if took > rig.DefaultMaxSilence {
		t.Errorf("that is more than MaxSilence")
	}

	for _, w := range r.observers {
		last := strconv.FormatInt(r.modify(w.writer, "changed"), 10)
		rig.Await(t, func() error {
			if events := w.Delivered(); events[len(events)-1].ResourceVersion != last {
				return fmt.Errorf("%s: a write after the restore is not delivered", w.name)
			}
			return nil
		})
		events := w.Delivered()
		testkit.Equal(t, len(events)-w.seen, len(want)+1, w.name+": events since the restore")
		ids := map[string]check.Event{}
		for _, e := range events {
			if first, used := ids[e.ID]; used {
				t.Errorf("%s: %v has the ID of %v", w.name, e, first)
			}
			ids[e.ID] = e
		}
		said := slices.DeleteFunc(w.Warnings(), func(line string) bool { return !strings.Contains(line, "went back in time") })
		testkit.Equal(t, len(said), 1, w.name+": warnings of a rollback")
	}
}

// inferred compares the events since the restore with sorted lines.
func (w *observer) inferred(want []string) error {
	var got []string
	for _, e := range w.Delivered()[w.seen:] {
		line := string(e.Type) + " " + e.Name
		if !e.Inferred {
			line += " watched"
		}
		got = append(got, line)
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s: events (-want +got):\n%s", w.name, diff)
	}
	return nil
}
