package discovery

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const crdQueue api.Queue = "CRDs"

var crds = api.Selection{
	Resource: clusterWide("apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition").Resource,
	Media:    api.Metadata,
}

// watchCRDs only makes the search quicker: the pollers also find what it misses. So it
// reports no failure, and is never tried again by a user who lacks the right.
func (d *Cache) watchCRDs(ctx context.Context) {
	budget := d.client.Budget()
	longest := 5 * budget.Period() // An informer's watch lasts as long.
	for failures := 0; ctx.Err() == nil; {
		// The watch may have stalled, so it is replaced in each period, if the budget allows.
		current, replace := context.WithCancel(ctx)
		var wg sync.WaitGroup
		wg.Go(func() {
			if backoff.Sleep(current, budget.Period()) == nil && budget.Wait(current, crdQueue) == nil && budget.Wait(current, crdQueue) == nil {
				replace()
			}
		})
		began := time.Now()
		err := d.watchCRDsFor(current, longest)
		refused := api.CauseOf(err) == api.Forbidden
		if failures++; time.Since(began) > budget.Period()/2 {
			failures = 0
		}
		if !refused && backoff.Sleep(current, backoff.Delay(2*failures+2, longest)) == nil {
			budget.Spend()
			budget.Spend()
		}
		replace()
		wg.Wait()
		if refused {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.crdsRefused = true
			return
		}
		_ = backoff.Sleep(ctx, api.RetryAfter(err)) // The loop ends with ctx.
	}
}

// watchCRDsFor makes one watch. It begins at the server's present version, which a list of
// no object gives. So no CRD is read, and a stall or a restore harms only this one watch.
func (d *Cache) watchCRDsFor(ctx context.Context, timeout time.Duration) error {
	var page wire.Page
	err := d.client.Get(ctx, crds.Probe().List(1, ""), d.timeout, func(resp *api.Response) (err error) {
		page, err = wire.ReadList(resp.Body, resp.Format, metav1.TypeMeta{}, func(*wire.Object) error { return nil })
		return err
	})
	if err != nil {
		return err
	}
	return d.client.Get(ctx, crds.Watch(page.ResourceVersion, timeout), timeout+d.timeout, func(resp *api.Response) error {
		for events := wire.NewEventReader(resp.Body, resp.Format, metav1.TypeMeta{}); ; {
			switch e, err := events.Next(); {
			case errors.Is(err, io.EOF):
				return nil
			case err != nil:
				return err
			case e.Type == watch.Error:
				return nil
			case e.Type == watch.Added, e.Type == watch.Modified:
				// The name of a CRD is its plural and its group.
				// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apis/apiextensions/validation/validation.go#L80
				d.crdChanged(schema.ParseGroupResource(string(e.Object.Name)))
			}
		}
	})
}
