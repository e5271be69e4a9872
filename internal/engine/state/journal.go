package state

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
)

// A commit that has grown to this makes the streams wait for it.
const (
	fullKeys  = 100_000
	fullBytes = 32 << 20
)

// journal holds the latest value of each key since the last commit.
type journal struct {
	values  map[string][]byte // nil deletes
	streams map[ID]Stream     // encoded once a commit, not once an event
	size    int
	changed chan<- struct{}
}

func (j *journal) put(key string, value []byte) {
	if j.values == nil {
		j.values = map[string][]byte{}
	}
	j.size += len(value) - len(j.values[key])
	j.values[key] = value
	j.signal()
}

func (j *journal) putJSON(key string, value any) {
	encoded, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // It holds only strings, numbers and booleans.
	}
	j.put(key, encoded)
}

func (j *journal) putStream(id ID, s Stream) {
	if j.streams == nil {
		j.streams = map[ID]Stream{}
	}
	j.streams[id] = s
	j.signal()
}

func (j *journal) signal() {
	select {
	case j.changed <- struct{}{}:
	default:
	}
}

// Changed is signalled when there is something to commit.
func (b *Saved) Changed() <-chan struct{} { return b.changed }

// Pending reports whether there is anything to commit, and whether it is as much
// as one commit should hold.
func (b *Saved) Pending() (some, full bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := &b.journal
	return len(j.values)+len(j.streams) > 0, len(j.values) >= fullKeys || j.size >= fullBytes
}

// Take returns the changes since it was last called. They describe one moment.
func (b *Saved) Take() (puts map[string][]byte, deletes []string) {
	b.mu.Lock()
	j := b.journal
	b.journal = journal{changed: b.changed}
	b.mu.Unlock()

	j.changed = nil // Encoding the streams is no new change.
	for id, s := range j.streams {
		j.putJSON(id.key(), s)
	}
	for key, value := range j.values {
		if value == nil {
			deletes = append(deletes, key)
			delete(j.values, key)
		}
	}
	return j.values, deletes
}

// Writer records what one stream has acknowledged. A nil Writer records nothing.
type Writer struct {
	saved  *Saved
	id     ID
	prefix string
	stream Stream
	unread stream.Unread // nil unless the stream is of Secrets
}

// Unread returns the Secrets that the stream starts with, for it to keep.
func (w *Writer) Unread() stream.Unread {
	if w == nil {
		return nil
	}
	return w.unread
}

// Change records a change and its checkpoint, which are committed together.
func (w *Writer) Change(c *stream.Change) {
	if w == nil {
		return
	}
	var value []byte
	switch {
	case c.Type == watch.Deleted:
	case w.id.Resource == secret.Resource:
		value = record(secretEntry(c.Entry, c.Object.Body))
	default:
		value = record(c.Entry)
	}
	w.stream.Checkpoint, w.stream.Version = c.Checkpoint, c.Resource.Version
	w.saved.mu.Lock()
	defer w.saved.mu.Unlock()
	w.saved.journal.put(w.prefix+string(c.Key), value)
	w.saved.journal.putStream(w.id, w.stream)
}

// Advance records a checkpoint.
func (w *Writer) Advance(c stream.Checkpoint) {
	if w == nil {
		return
	}
	w.stream.Checkpoint = c
	w.saved.mu.Lock()
	defer w.saved.mu.Unlock()
	w.saved.journal.putStream(w.id, w.stream)
}

// Remove records that the stream, which has no objects left, is gone.
func (w *Writer) Remove() {
	if w == nil {
		return
	}
	w.saved.mu.Lock()
	defer w.saved.mu.Unlock()
	delete(w.saved.journal.streams, w.id)
	w.saved.journal.put(w.id.key(), nil)
}
