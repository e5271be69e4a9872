package group

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// verifyState makes one attempt to check that the saved state is this cluster's, and to
// take it over. Nothing may be written before that.
func verifyState(ctx context.Context, saved *state.Saved, save func(context.Context) error, config stream.Config) error {
	same, err := sameCluster(ctx, saved, config)
	if err != nil {
		return err
	}
	saved.Adopt(config.Client.Server(), same)
	if err := saved.DropSecretValues(ctx, save); err != nil {
		return err
	}
	if config.KeepBodies {
		return nil
	}
	return saved.DropBodies(ctx)
}

// sameCluster fails if the state is another cluster's, where every saved object
// would be reported as deleted. Addresses change, so one UID in common is enough
// proof. A state without objects proves nothing.
func sameCluster(ctx context.Context, saved *state.Saved, config stream.Config) (same bool, _ error) {
	server := config.Client.Server()
	if saved.Server() == "" || saved.Server() == server {
		return true, nil
	}
	var noneFound bool
	var forbidden error
	for id, savedStream := range saved.Streams() {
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
	// An object that has left the selection is proof too. But the right to list
	// may be for one name alone.
	selection := api.Selection{Resource: api.Resource{GroupVersionResource: id.Resource.WithVersion(savedStream.Version)}, Namespace: id.Namespace}
	if strings.Contains(savedStream.Settings.Fields, "metadata.name=") {
		selection.Fields = savedStream.Settings.Fields
	}
	return len(uids), stream.Scan(ctx, config.Client, selection, config.MaxSilence, func(o *wire.Object) error {
		if uids[ledger.ParseUID(o.UID)] {
			return errFound
		}
		return nil
	})
}
