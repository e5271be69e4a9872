package state

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
)

// Saved is the saved state as one run found it, and the changes that the run has
// not committed. It is safe for concurrent use. Without a store it is empty and
// records nothing.
type Saved struct {
	store   Scanner
	server  string          // that the state was saved from; "" if there is none
	bodies  bool            // some object was saved with its body
	notes   map[string]bool // the keys that earlier runs left
	changed chan struct{}

	wipePending atomic.Bool

	mu      sync.Mutex
	streams map[ID]Stream // those that this run has not opened
	opened  map[ID]bool
	journal journal
}

// Server returns the address that the state was saved from, or "" if it is new.
func (b *Saved) Server() string { return b.server }

// Adopt makes the state that of a server. If the server could be another
// cluster, all positions are dropped.
func (b *Saved) Adopt(server string, sameCluster bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.store == nil || server == b.server {
		return
	}
	b.journal.putJSON(metaKey, meta{Format: Format, Server: server})
	if !sameCluster {
		b.editStreams(func(_ ID, s *Stream) { s.forget() })
	}
}

// DropBodies removes all saved bodies in one commit, also those of streams that
// are no longer followed. No stream may be open.
func (b *Saved) DropBodies(ctx context.Context) error {
	if !b.bodies {
		return nil
	}
	return b.rewrite(ctx, objectPrefix, func(e *ledger.Entry) bool {
		had := e.Body != nil
		e.Body = nil
		return had
	}, func() {
		b.editStreams(func(_ ID, s *Stream) { s.Settings.Bodies = false })
	})
}

// rewrite puts the records that edit has changed into the journal, and then calls
// with, so that both changes are in one commit.
func (b *Saved) rewrite(ctx context.Context, prefix string, edit func(*ledger.Entry) (changed bool), with func()) error {
	records := map[string][]byte{}
	err := b.scan(ctx, prefix, func(key string, e ledger.Entry) {
		if edit(&e) {
			records[key] = record(e)
		}
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, value := range records {
		b.journal.put(key, value)
	}
	with()
	return nil
}

func (b *Saved) editStreams(edit func(ID, *Stream)) {
	for id, s := range b.streams {
		edit(id, &s)
		b.streams[id] = s
		b.journal.putStream(id, s)
	}
}

// Streams returns the saved streams that this run has not opened.
func (b *Saved) Streams() map[ID]Stream {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.streams)
}

// Open returns what is saved of a stream, or an empty ledger and first if there
// is nothing, and the writer for what follows.
func (b *Saved) Open(ctx context.Context, r api.Resource, namespace string, settings Settings, first stream.Checkpoint) (*ledger.Ledger, stream.Checkpoint, *Writer, error) {
	l := new(ledger.Ledger)
	if b.store == nil {
		return l, first, nil, nil
	}
	id := ID{r.GroupResource(), namespace}
	w := &Writer{saved: b, id: id, prefix: id.objects()}
	if id.Resource == secret.Resource {
		settings.Form += withoutValues
		w.unread = stream.Unread{}
		b.note(wipedKey)
	}
	s, found, bodies := b.claim(id, Stream{Version: r.Version, Settings: settings, Checkpoint: first})
	if found {
		err := b.Objects(ctx, id, func(key []byte, e ledger.Entry) {
			if !bodies {
				e.Body = nil
			}
			if e.Body = bytes.Clone(e.Body); w.unread != nil {
				w.unread[string(key)], e.Body = e.Body, nil
			}
			l.Put(key, e)
		})
		if err != nil {
			return nil, first, nil, err
		}
	}
	s.Checkpoint.Reread = len(w.unread) > 0 && settings.needsValues()
	w.stream = s
	w.Advance(s.Checkpoint)
	return l, s.Checkpoint, w, nil
}

// Objects calls each for the saved objects in a stream's scope. The arguments
// are valid only during the call.
func (b *Saved) Objects(ctx context.Context, id ID, each func(key []byte, e ledger.Entry)) error {
	prefix := id.objects()
	scope := prefix
	if id.Namespace != "" {
		scope += id.Namespace + "/"
	}
	var ledgerKey []byte
	return b.scan(ctx, scope, func(key string, e ledger.Entry) {
		ledgerKey = append(ledgerKey[:0], key[len(prefix):]...)
		each(ledgerKey, e)
	})
}

func (b *Saved) scan(ctx context.Context, prefix string, each func(key string, e ledger.Entry)) error {
	return b.store.Scan(ctx, prefix, func(key string, value []byte) error {
		var e ledger.Entry
		if err := e.UnmarshalBinary(value); err != nil {
			return damaged(key, err)
		}
		each(key, e)
		return nil
	})
}

func record(e ledger.Entry) []byte {
	b, _ := e.AppendBinary(make([]byte, 0, 64+len(e.Body))) // It never fails.
	return b
}
