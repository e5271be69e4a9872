package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// verifyState makes one attempt to check that the saved state is this cluster's, and to
// take it over. Nothing may be written before that.
func (g *Group[C]) verifyState(ctx context.Context, again bool) error {
	saved, config := g.config.Saved, g.config.Stream
	same, err := sameCluster(ctx, saved, config, again)
	if err != nil {
		return err
	}
	saved.Adopt(config.Client.Server(), same)
	if err := saved.DropSecretValues(ctx, g.config.Save); err != nil {
		return err
	}
	return saved.FitBodies(ctx, g.config.Settings, g.config.Prune, g.config.Save)
}

// sameCluster fails if the state is another cluster's, where every saved object
// would be reported as deleted. Addresses change, so one UID in common is enough
// proof. A state without objects proves nothing. If the check is made again after a
// failure, its further requests wait in the budget.
func sameCluster(ctx context.Context, saved *state.Saved, config stream.Config, again bool) (same bool, _ error) {
	server := config.Client.Server()
	if saved.Server() == "" || saved.Server() == server {
		return true, nil
	}
	var noneFound bool
	var forbidden error
	for id, savedStream := range saved.Streams() {
		if again && forbidden != nil {
			if err := config.Client.Budget().Wait(ctx, "saved state"); err != nil {
				return false, err
			}
		}
		switch objects, err := findAny(ctx, saved, config, id, savedStream); {
		case errors.Is(err, errFound):
			return true, nil
		case api.CauseOf(err) == api.Forbidden:
			forbidden = err // It may be a stream that is no longer followed.
		case err != nil && api.CauseOf(err) != api.NotFound:
			return false, err
		case objects > 0:
			noneFound = true
		}
	}
	if noneFound {
		return false, fmt.Errorf("the saved state belongs to another cluster: it came from %s, and %s has none of its objects; "+
			"connect to that cluster, or use another place for the state", saved.Server(), server)
	}
	return false, forbidden
}

var errFound = errors.New("found")

// findAny returns errFound if the server has any of a saved stream's objects.
func findAny(ctx context.Context, saved *state.Saved, config stream.Config, id state.ID, savedStream state.Stream) (objects int, _ error) {
	uids := map[ledger.UID]bool{}
	if err := saved.Objects(ctx, id, func(_ []byte, e ledger.Entry) { uids[e.UID] = true }); err != nil || len(uids) == 0 {
		return 0, err
	}
	scan := func(s api.Selection) error {
		s.Resource.GroupVersionResource, s.Namespace = id.Resource.WithVersion(savedStream.Version), id.Namespace
		return stream.Scan(ctx, config.Client, s, config.MaxSilence, func(o *wire.Object) error {
			if uids[ledger.ParseUID(o.UID)] {
				return errFound
			}
			return nil
		})
	}
	labels, fields := savedStream.Settings.Labels, savedStream.Settings.Fields
	if err := scan(api.Selection{Labels: labels, Fields: fields}); err != nil || labels+fields == "" {
		return len(uids), err
	}
	// An object that has left the selection is proof too. But the user's rights may
	// hold only with the selectors.
	if err := scan(api.Selection{}); api.CauseOf(err) != api.Forbidden {
		return len(uids), err
	}
	return len(uids), nil
}
