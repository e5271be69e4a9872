package library_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestAuditRepairsWhatWasWithheld(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.ConfigMaps, rig.Events} {
		t.Run(kind.Name, func(t *testing.T) {
			shortParallel(t)
			ctx := t.Context()
			target, w := newTarget(t, kind)
			proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
			rig.Must(t, w.Seed(ctx))
			before := len(w.Written())
			opts := rig.Options[body](target)
			opts.AuditEvery = 2 * time.Second
			f := rig.Follow(t, proxy.Config(), opts)
			f.AwaitLive(t)

			proxy.Inject(faults.DropEvents(), faults.Watches(), faults.Matching(func(r faults.Request) bool { return !r.IsStreamingList() }))
			// One audit must meet all three, for the count to be exact.
			proxy.Away(func() {
				rig.Must(t, w.Modify(ctx, "changing", 0))
				rig.Must(t, w.Create(ctx, "new", nil))
				rig.Must(t, w.Delete(ctx, "reborn"))
			})
			history := rig.CatchUp(t, f, w, before)
			rig.Must(t, check.Converged(history))
			testkit.Equal(t, len(history.Delivered)-before, 3, "events after the first list")
			awaitWarning(t, f, "audit found differences", "objects=3")
			stats := f.Stats()[0]
			testkit.Equal(t, []uint64{stats.AuditRepairs, stats.Rollbacks}, []uint64{3, 0}, "repairs and rollbacks")
		})
	}
}

func TestAuditFindsNothingUnderChurn(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.ConfigMaps, rig.Events} {
		t.Run(kind.Name, func(t *testing.T) {
			shortParallel(t)
			ctx := t.Context()
			target, w := newTarget(t, kind)
			rig.Must(t, w.Seed(ctx))
			before := len(w.Written())
			followers := map[string]*rig.Follower[metav1.PartialObjectMetadata]{}
			for name, selectors := range map[string]struct{ labels, fields string }{
				"all": {}, "slow": {}, "by label": {labels: "tier=web"}, "by field": {fields: "metadata.name!=changing"},
			} {
				opts := rig.Options[metav1.PartialObjectMetadata](target)
				opts.LabelSelector, opts.FieldSelector, opts.AuditEvery = selectors.labels, selectors.fields, time.Second
				followers[name] = rig.Follow(t, plane.Config(), opts)
				followers[name].AwaitLive(t)
			}

			stopChurn := w.Churn(ctx, 50*time.Millisecond)
			defer stopChurn() //nolint:errcheck // It is checked below, if the test gets that far.
			tiers := []string{"web", "db"}
			rig.Await(t, func() error {
				// The slow handler lags behind each list, and an object keeps leaving the selection.
				defer followers["slow"].Block()()
				rig.Must(t, flip(ctx, w, tiers))
				for name, f := range followers {
					if s := f.Stats()[0]; s.Audits < 3 {
						return fmt.Errorf("%s: %d audits", name, s.Audits)
					}
				}
				return nil
			})
			rig.Must(t, stopChurn())

			for name, f := range followers {
				if name == "all" || name == "slow" {
					rig.Must(t, check.Lossless(rig.CatchUp(t, f, w, before)))
				}
				if s := f.Stats()[0]; s.AuditRepairs+s.Relists+s.Rollbacks > 0 {
					t.Errorf("%s: %+v, want no repair", name, s)
				}
			}
			t.Logf("%d writes", len(w.Written()))
		})
	}
}

// flip moves an object through the tiers, and rests in each.
func flip(ctx context.Context, w *rig.Writer, tiers []string) error {
	for _, tier := range tiers {
		if err := w.Patch(ctx, "still-a", label(tier)); err != nil {
			return err
		}
		if err := rig.Sleep(ctx, 300*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
