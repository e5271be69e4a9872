package state

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/steadywatch/steadywatch/internal/support/channel"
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
	before  int // how many values the last commit had
	changed chan<- struct{}
}

func (j *journal) put(key string, value []byte) {
	if j.values == nil {
		j.values = make(map[string][]byte, j.before)
	}
	j.size += len(value) - len(j.values[key])
	j.values[key] = value
	channel.Signal(j.changed)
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
	channel.Signal(j.changed)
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
	b.journal = journal{changed: b.changed, before: len(j.values)}
	b.mu.Unlock()

	for id, s := range j.streams {
		if asOf, ok := b.ages.Load(id); ok {
			s.AsOf = asOf.(func() time.Time)().UTC()
			j.streams[id] = s
		}
	}
	if b.shared != nil {
		b.shared.add(j)
		return nil, nil
	}

	j.changed, j.before = nil, 0 // Encoding the streams is no new change.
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

func (b *Saved) add(j journal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, value := range j.values {
		b.journal.put(key, value)
	}
	for id, s := range j.streams {
		b.journal.putStream(id, s)
	}
}

// Detach keeps what w records from now on out of the commits, until [Saved.Take] of the result moves it
// there. Take then returns nothing.
func (w *Writer) Detach() *Saved {
	changed := make(chan struct{}, 1)
	w.saved = &Saved{shared: w.saved, changed: changed, journal: journal{changed: changed}}
	return w.saved
}

// Attach undoes [Writer.Detach], once all has been taken.
func (w *Writer) Attach() {
	if w != nil {
		w.saved = w.saved.shared
	}
}
