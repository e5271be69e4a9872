package library_test

import (
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestAQuietResourceBesideABusyOneStaysQuiet(t *testing.T) {
	t.Parallel()
	const (
		maxSilence  = 8 * time.Second
		compactions = 2
	)
	for name, every := range map[string]time.Duration{"without progress notifications": 0, "with them": time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			own := ownPlane(t, controlplane.Options{ProgressNotify: every})
			busy := rig.NewWriter(own, rig.NewTarget(t, own, rig.ConfigMaps))
			rig.Must(t, busy.Seed(ctx))

			type quiet struct {
				subject
				rig.Client
				proxy  *rig.Proxy
				writer *rig.Writer
			}
			var all []quiet
			for _, s := range []subject{fullObjects, clusterScoped, uncached} {
				target := rig.NewTarget(t, own, s.kind)
				q := quiet{subject: s, proxy: rig.NewProxy(t, own.Config(), faults.Options{}), writer: rig.NewWriter(own, target)}
				rig.Must(t, q.writer.Create(ctx, "still", nil))
				q.Client = s.client(t, q.proxy.Config(), target, maxSilence)
				rig.CatchUp(t, q, q.writer, 1)
				all = append(all, q)
			}

			from, stop := time.Now(), busy.Churn(ctx, 500*time.Millisecond)
			for range compactions {
				rig.Must(t, rig.Sleep(ctx, time.Second))
				rig.Must(t, own.Compact(ctx))
				rig.Must(t, rig.Sleep(ctx, 2*maxSilence))
			}
			rig.Must(t, stop())

			for _, q := range all {
				allowed := 0
				if q.kind.Uncached {
					allowed = compactions
				}
				lists := len(q.proxy.Matching(from, rig.IsList))
				t.Logf("%s: %d lists", q.name, lists)
				if lists > allowed {
					t.Errorf("%s: want at most %d lists", q.name, allowed)
				}
				testkit.Equal(t, q.Warnings(), nil, q.name+": warnings")
				rig.Must(t, q.writer.Modify(ctx, "still", 0))
				rig.Must(t, check.Converged(rig.CatchUp(t, q, q.writer, 1)))
			}
		})
	}
}
