package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/ledger"
	"github.com/steadywatch/steadywatch/internal/stream"
)

// Book is the saved state as one run found it, and the changes that the run has
// yet to commit. It is safe for concurrent use. Without a store it is empty and
// takes no notes.
type Book struct {
	store  Scanner
	server string // that the state was saved from; "" if there is none

	mu      sync.Mutex
	streams map[ID]Stream // those that this run has not opened
	opened  map[ID]bool
	seen    map[string]bool
	journal journal
}

// Load reads all but the objects, and writes nothing. The store may be nil.
func Load(ctx context.Context, store Scanner) (*Book, error) {
	b := &Book{
		store: store, streams: map[ID]Stream{}, opened: map[ID]bool{}, seen: map[string]bool{},
		journal: journal{changed: make(chan struct{}, 1)},
	}
	if store == nil {
		return b, nil
	}
	var m meta
	err := store.Scan(ctx, metaKey, func(key string, value []byte) error { return readMeta(key, value, &m) })
	if err != nil {
		return nil, err
	}
	if m.Format == 0 {
		return b, store.Scan(ctx, "", func(string, []byte) error { return damaged(metaKey, errors.New("it is missing")) })
	}
	b.server = m.Server

	err = store.Scan(ctx, streamPrefix, func(key string, value []byte) error {
		var s Stream
		if err := json.Unmarshal(value, &s); err != nil {
			return damaged(key, err)
		}
		id, ok := parseID(key)
		if !ok || s.Checkpoint.Position.IsZero() && s.Checkpoint.Owed == stream.Watched {
			return damaged(key, errors.New("it describes no stream"))
		}
		b.streams[id] = s
		return nil
	})
	if err != nil {
		return nil, err
	}
	return b, store.Scan(ctx, seenPrefix, func(key string, _ []byte) error {
		b.seen[key[len(seenPrefix):]] = true
		return nil
	})
}

func readMeta(key string, value []byte, m *meta) error {
	// A later format may change all but this number.
	var version struct {
		Format int `json:"format"`
	}
	switch err := json.Unmarshal(value, &version); {
	case key != metaKey:
		return nil
	case err != nil:
		return damaged(key, err)
	case version.Format < 1:
		return damaged(key, errors.New("it names no format"))
	case version.Format > Format:
		return fmt.Errorf("the saved state has format %d, and this release reads up to %d: upgrade steadywatch, or use another place for the state", version.Format, Format)
	}
	if err := json.Unmarshal(value, m); err != nil {
		return damaged(key, err)
	}
	return nil
}

// Server returns the address that the state was saved from, or "" if it is new.
func (b *Book) Server() string { return b.server }

// Adopt makes the state that of a server. If the server could be another
// cluster, all positions are dropped.
func (b *Book) Adopt(server string, sameCluster bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.store == nil || server == b.server {
		return
	}
	b.journal.putJSON(metaKey, meta{Format: Format, Server: server})
	for id, s := range b.streams {
		if !sameCluster {
			s.Checkpoint.Forget()
			b.streams[id] = s
			b.journal.putStream(id, s)
		}
	}
}

// Streams returns the saved streams that this run has not opened.
func (b *Book) Streams() map[ID]Stream {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.streams)
}

// Seen reports whether an earlier run called [Book.See] with the name.
func (b *Book) Seen(name string) bool { return b.seen[name] }

// See notes a start that may leave no stream behind, so that the next one is not
// taken for the first.
func (b *Book) See(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.store != nil && !b.seen[name] {
		b.journal.put(seenPrefix+name, []byte("{}"))
	}
}

// Open returns what is saved of a stream, or an empty ledger and first if there
// is nothing, and the writer for what follows.
func (b *Book) Open(ctx context.Context, r api.Resource, namespace string, settings Settings, first stream.Checkpoint) (*ledger.Ledger, stream.Checkpoint, *Writer, error) {
	l := new(ledger.Ledger)
	if b.store == nil {
		return l, first, nil, nil
	}
	id := ID{r.GroupResource(), namespace}
	s, found, bodies := b.claim(id, settings)
	if !found {
		s = Stream{Settings: settings, Checkpoint: first}
	} else if err := b.Objects(ctx, id, func(key []byte, e ledger.Entry) {
		if !bodies {
			e.Body = nil
		}
		e.Body = bytes.Clone(e.Body)
		l.Put(key, e)
	}); err != nil {
		return nil, first, nil, err
	}
	s.Version = r.Version
	w := &Writer{book: b, id: id, prefix: id.objects(), stream: s}
	w.Advance(s.Checkpoint)
	return l, s.Checkpoint, w, nil
}

// claim takes a stream's state, or makes it from that of the scopes which
// overlap it. Those lose their positions, because their objects will now move on
// without them. bodies says whether the saved ones can be used.
func (b *Book) claim(id ID, settings Settings) (s Stream, found, bodies bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.opened[id] { // It has retired since, and its deletions may not be committed.
		return Stream{}, false, false
	}
	b.opened[id] = true
	s, own := b.streams[id]
	delete(b.streams, id)
	found, bodies = own, settings.Bodies
	if own {
		bodies = bodies && s.holds(settings.Form)
		s.adapt(settings)
	}
	for otherID, other := range b.streams {
		if !id.overlaps(otherID) {
			continue
		}
		usable := other.holds(settings.Form)
		theirs := settings
		theirs.Selected = other.Settings.Selected
		other.adapt(theirs)
		other.Checkpoint.Forget()
		b.streams[otherID] = other
		b.journal.putStream(otherID, other)
		if !own {
			found, bodies = true, bodies && usable
			s.inherit(other)
		}
	}
	s.Settings = settings
	return s, found, bodies
}

// Objects calls each for the saved objects in a stream's scope. The arguments
// are valid only during the call.
func (b *Book) Objects(ctx context.Context, id ID, each func(key []byte, e ledger.Entry)) error {
	prefix := id.objects()
	scope := prefix
	if id.Namespace != "" {
		scope += id.Namespace + "/"
	}
	var ledgerKey []byte
	return b.store.Scan(ctx, scope, func(key string, value []byte) error {
		var e ledger.Entry
		if err := e.UnmarshalBinary(value); err != nil {
			return damaged(key, err)
		}
		ledgerKey = append(ledgerKey[:0], key[len(prefix):]...)
		each(ledgerKey, e)
		return nil
	})
}
