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

// adopt makes one attempt to see that the saved state is this cluster's, and to
// take it over. Nothing may be written before that.
func adopt(ctx context.Context, book *state.Saved, save func(context.Context) error, config stream.Config) error {
	same, err := recognize(ctx, book, config)
	if err != nil {
		return err
	}
	book.Adopt(config.Client.Server(), same)
	if err := book.DropSecretValues(ctx, save); err != nil {
		return err
	}
	if config.KeepBodies {
		return nil
	}
	return book.DropBodies(ctx)
}

// recognize fails if the state is another cluster's, where every saved object
// would be reported as deleted. Addresses change, so one UID in common settles
// it. A state without objects proves nothing either way.
func recognize(ctx context.Context, book *state.Saved, config stream.Config) (same bool, _ error) {
	server := config.Client.Server()
	if book.Server() == "" || book.Server() == server {
		return true, nil
	}
	var strangers bool
	var forbidden error
	for id, saved := range book.Streams() {
		switch objects, err := seek(ctx, book, config, id, saved); {
		case errors.Is(err, errFound):
			return true, nil
		case api.CauseOf(err) == api.Forbidden:
			forbidden = err // It may be a stream that is no longer followed.
		case err != nil && api.CauseOf(err) != api.NotFound:
			return false, err
		case objects > 0:
			strangers = true
		}
	}
	if strangers {
		return false, fmt.Errorf("the saved state belongs to another cluster: it came from %s, and %s has none of its objects; "+
			"connect to that cluster, or use another place for the state", book.Server(), server)
	}
	return false, forbidden
}

var errFound = errors.New("found")

// seek returns errFound if the server has any of a saved stream's objects.
func seek(ctx context.Context, book *state.Saved, config stream.Config, id state.ID, saved state.Stream) (objects int, _ error) {
	uids := map[ledger.UID]bool{}
	if err := book.Objects(ctx, id, func(_ []byte, e ledger.Entry) { uids[e.UID] = true }); err != nil || len(uids) == 0 {
		return 0, err
	}
	// An object that has left the selection is proof too. But the right to list
	// may be for one name alone.
	selection := api.Selection{Resource: api.Resource{GroupVersionResource: id.Resource.WithVersion(saved.Version)}, Namespace: id.Namespace}
	if strings.Contains(saved.Settings.Fields, "metadata.name=") {
		selection.Fields = saved.Settings.Fields
	}
	return len(uids), stream.Scan(ctx, config.Client, selection, config.MaxSilence, func(o *wire.Object) error {
		if uids[ledger.ParseUID(o.UID)] {
			return errFound
		}
		return nil
	})
}
