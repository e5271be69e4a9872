package group

import (
	"context"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// whenEmpty calls check before a stream with no objects is reported as synced.
type whenEmpty struct {
	stream.Consumer
	ledger *ledger.Ledger
	check  func(context.Context)
}

func (w whenEmpty) Synced(ctx context.Context, r api.Resource, c stream.Checkpoint, listed bool) error {
	if w.ledger.Len() == 0 {
		w.check(ctx)
	}
	return w.Consumer.Synced(ctx, r, c, listed)
}

// clusterScoped holds back the objects that have a namespace, and calls strayed
// for each. A CRD that is recreated as namespaced while its stream is away answers
// at the same path, with no 404, and with the objects of every namespace.
type clusterScoped struct {
	stream.Consumer
	strayed func()
}

func (s clusterScoped) Deliver(ctx context.Context, c *stream.Change) error {
	if len(c.Object.Namespace) > 0 {
		s.strayed()
		return nil
	}
	return s.Consumer.Deliver(ctx, c)
}
