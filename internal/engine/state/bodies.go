package state

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
)

// unwipedKey notes that the store may have old copies of bodies that are no longer kept.
const unwipedKey = "unwiped"

// FitBodies leaves only what the settings keep of the saved bodies, also in streams that are no longer
// followed, and wipes the rest. No stream may be open. save must commit b.
//
// prune makes a body that is kept from a whole one. If it is nil, or a body is not whole, that is
// removed, and its stream reads it again.
func (b *Saved) FitBodies(ctx context.Context, to Settings, prune func([]byte) []byte, save func(context.Context) error) error {
	streams := b.Streams()
	sameForm := func(s Stream) bool { return to.Bodies && strings.TrimSuffix(s.Settings.Form, withoutValues) == to.Form }
	fits := func(s Stream) bool { return sameForm(s) && s.Settings.Kept == to.Kept }
	prunable := func(s Stream) bool {
		return sameForm(s) && s.Settings.Kept == "" && prune != nil && !s.Checkpoint.Resync
	}

	outdated := b.bodies && !to.Bodies
	for _, s := range streams {
		outdated = outdated || s.Settings.Bodies && !fits(s)
	}
	if outdated {
		err := b.rewrite(ctx, objectPrefix, func(key string, e *ledger.Entry) bool {
			switch s := streamOf(key, streams); {
			case e.Body == nil || fits(s):
				return false
			case prunable(s):
				e.Body = prune(e.Body)
			default:
				e.Body = nil
			}
			return true
		}, func() {
			b.journal.put(unwipedKey, []byte("{}"))
			b.editStreams(func(_ ID, s *Stream) {
				s.Settings.Bodies = s.Settings.Bodies && (fits(*s) || prunable(*s))
				s.Settings.Kept = to.Kept
			})
		})
		if err != nil {
			return err
		}
	}
	if !outdated && !b.notes[unwipedKey] {
		return nil
	}
	return b.wipe(ctx, save, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.journal.put(unwipedKey, nil)
	})
}

// streamOf returns the stream that has the object with this key.
func streamOf(key string, streams map[ID]Stream) Stream {
	resource, rest, _ := strings.Cut(strings.TrimPrefix(key, objectPrefix), "/")
	namespace, _, _ := strings.Cut(rest, "/")
	id := ID{Resource: schema.ParseGroupResource(resource)}
	own, ok := streams[ID{id.Resource, namespace}]
	if all, overlaps := streams[id]; !ok || overlaps && !all.Checkpoint.ResourceVersion.IsZero() {
		return all // Of the two, only the one that ran last has a position.
	}
	return own
}
