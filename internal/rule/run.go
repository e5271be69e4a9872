package rule

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube"
)

// A rule is one call of [Run].
type rule struct {
	Spec
	cluster    *steadywatch.Cluster
	maxSilence time.Duration // the cluster's
	monitor    Monitor
	latest     atomic.Pointer[worker]

	cancel  context.CancelCauseFunc
	met     atomic.Bool // the exit condition
	changes atomic.Int64
}

// Run runs the rule until its exit condition is met, or it fails, or ctx ends. The
// end of ctx is an error only if there is an exit condition that is not yet met.
// Run waits for every goroutine that it starts.
func Run(ctx context.Context, cluster *steadywatch.Cluster, spec Spec) error {
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &rule{Spec: spec, cluster: cluster, maxSilence: kube.Of(cluster).MaxSilence, cancel: cancel}
	r.monitor = Monitor{cluster: kube.Of(cluster), failures: cmp.Or(r.Conditions.failures, new(counter)), outcomes: map[schema.GroupResource]*outcomes{}}

	// With an election this worker never runs, but it finds mistakes in spec at once.
	w, err := r.newWorker(nil)
	if err != nil {
		return err
	}
	work := w.run
	if r.Election.Name == "" {
		r.monitor.show(w.watcher)
	} else {
		c, err := r.newCandidate()
		if err != nil {
			return err
		}
		defer c.close()
		work, r.monitor.standby = c.run, c.standby
	}

	if r.Exit.Timeout > 0 {
		defer time.AfterFunc(r.Exit.Timeout, func() { cancel(errTimeout) }).Stop()
	}
	if r.Supervise == nil {
		return r.result(ctx, work(running))
	}
	return r.result(ctx, r.Supervise(running, &r.monitor, work))
}
