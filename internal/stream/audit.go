package stream

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/backoff"
	"github.com/steadywatch/steadywatch/internal/ledger"
	"github.com/steadywatch/steadywatch/internal/wire"
)

// audit is one comparison of the server with the ledger. It lists on a goroutine
// of its own while the watch goes on, so a difference is only a suspect: the
// watch may be about to deliver it.
type audit struct {
	depth    doubt
	ledger   *ledger.Ledger
	position ledger.Version // when the audit began
	began    time.Time
	cancel   context.CancelFunc
	done     chan struct{}

	mu       sync.Mutex
	touched  map[string]ledger.Version // by the watch, while the list is being read
	suspects map[string]suspect

	// Set before done is closed.
	version    ledger.Version
	ended      time.Time
	err        error
	rolledBack bool

	// Watches that began after it ended, and brought no change.
	quietWatches, failedWatches int
}

// suspect is what the watch has yet to deliver for a key.
type suspect struct {
	version ledger.Version
	gone    bool
}

func (a *audit) run(ctx context.Context, l listing) {
	l.selection.Media = api.Metadata
	if a.err = l.client.Pace(ctx); a.err != nil {
		return
	}
	if a.depth == doubtLedger {
		a.err = a.compare(ctx, l)
		if a.err != nil || !a.version.Before(a.position) {
			return
		}
	}
	a.err = a.probe(ctx, l)
}

// probe asks where the server is, as cheaply as it can.
func (a *audit) probe(ctx context.Context, l listing) error {
	// A selector could make the server search far for the one object. But the
	// user's rights may be for one name alone.
	selector, _ := fields.ParseSelector(l.selection.Fields) // The caller has checked it.
	l.selection.Labels, l.selection.Fields = "", ""
	if name, ok := selector.RequiresExactMatch("metadata.name"); ok {
		l.selection.Fields = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	for try := range confirmations {
		if try > 0 {
			l.client.Redial() // Another backend may be up to date.
			if err := backoff.Sleep(ctx, backoff.Delay(try+1, time.Second)); err != nil {
				return err
			}
		}
		page, _, err := l.page(ctx, l.selection.List(1, ""), func(*wire.Object) error { return nil })
		if err != nil {
			return err
		}
		if a.version = ledger.ParseVersion(page.ResourceVersion); !a.version.Before(a.position) {
			if a.depth == doubtLedger {
				return api.Errorf(api.Behind, "the list came from a server that lags")
			}
			return nil
		}
	}
	a.rolledBack = true
	return nil
}

func (a *audit) compare(ctx context.Context, l listing) (err error) {
	a.ledger.BeginPass()
	var key []byte
	a.version, err = new(pager).read(ctx, l, func(o *wire.Object) error {
		key = ledger.AppendKey(key[:0], o.Namespace, o.Name)
		a.listed(key, ledger.ParseUID(o.UID), ledger.ParseVersion(o.ResourceVersion))
		return nil
	})
	if err != nil {
		return err
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, key := range a.ledger.Unvisited() {
		entry, ok := a.ledger.Get(key)
		_, touched := a.touched[string(key)]
		_, listed := a.suspects[string(key)]
		if ok && !listed && (!touched || entry.Version.AtMost(a.version)) {
			a.suspects[string(key)] = suspect{gone: true}
		}
	}
	a.touched = nil
	return nil
}

func (a *audit) listed(key []byte, uid ledger.UID, version ledger.Version) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if entry, ok := a.ledger.Visit(key); ok && entry.UID == uid && entry.Version == version {
		return
	}
	if seen, ok := a.touched[string(key)]; !ok || seen.Before(version) {
		a.suspects[string(key)] = suspect{version: version}
	}
}

// saw takes a change that the watch has delivered.
func (a *audit) saw(key []byte, version ledger.Version, deleted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.touched != nil {
		a.touched[string(key)] = version
	}
	s, suspected := a.suspects[string(key)]
	switch {
	case suspected && s.gone && deleted, suspected && !s.gone && !version.Before(s.version):
		delete(a.suspects, string(key))
		a.ledger.Visit(key)
	case !suspected && !deleted && a.touched == nil && a.depth == doubtLedger && version.Before(a.version):
		// It is older than the list and was not in it: its deletion is to come.
		a.suspects[string(key)] = suspect{gone: true}
	}
}

func (a *audit) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *audit) differences() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.suspects)
}
