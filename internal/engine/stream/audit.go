package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// audit is one comparison of the server with the ledger. It lists on a goroutine
// of its own while the watch goes on, so a difference proves nothing yet: the watch may be about
// to deliver it.
type audit struct {
	level    auditLevel
	ledger   *ledger.Ledger
	pager    *pager
	position ledger.Version // when the audit began
	complete ledger.Version // the same; see [Checkpoint.complete]
	began    time.Time
	cancel   context.CancelFunc
	done     chan struct{}

	mu         sync.Mutex
	changed    map[string]watchChange // by the watch, while the list is being read
	mismatches map[string]mismatch
	listedAt   ledger.Version // once it has been read

	// Set before done is closed.
	version    ledger.Version
	ended      time.Time
	err        error
	missed     bool // the list has a change from before the position, which no watch will bring
	seenBehind bool // at least once
	rolledBack bool // every time

	// The watches that began after it ended.
	onTimeWatches int
	idleWatches   int // of those: the consumer was idle at times, so no events were waiting
	failedWatches int
	quiet         time.Duration // the length of the on-time watches since the last change
}

// mismatch is what the watch has yet to deliver for a key.
type mismatch struct {
	version ledger.Version
	gone    bool
	known   ledger.Version // that of the same object in the ledger, if it is there
}

// watchChange is the watch's last change to a key.
type watchChange struct {
	version ledger.Version
	deleted bool
	listed  bool // the list has the key
}

func (a *audit) run(ctx context.Context, from *source) {
	if a.err = from.client.Pace(ctx); a.err != nil {
		return
	}
	if a.level == auditVersion {
		a.err = a.probe(ctx, from)
		return
	}
	a.err = a.compare(ctx, from)
	if a.err == nil && a.version.Before(a.position) {
		a.err = behind(a.version, a.position)
	}
	if failure, ok := errors.AsType[*api.Error](a.err); ok && !refuses(failure) {
		// A probe may still show a rollback, which is the most urgent to know.
		if a.probe(ctx, from) == nil && a.rolledBack {
			a.err = nil
		}
	}
}

// refuses reports whether a smaller request would get the same answer.
func refuses(failure *api.Error) bool {
	return failure.RetryAfter > 0 || failure.Cause == api.Forbidden || failure.Cause == api.Unauthorized
}

// probe asks whether the server is behind the position.
func (a *audit) probe(ctx context.Context, from *source) (err error) {
	for try := range confirmations {
		if try > 0 {
			wait := recheckDelay(try)
			if err := backoff.Sleep(ctx, wait); err != nil {
				return err
			}
			from.client.Redial(wait) // Another backend may be up to date.
		}
		if a.version, err = revision(ctx, *from); err != nil || !a.version.Before(a.position) {
			return err
		}
		a.seenBehind = true
	}
	a.rolledBack = true
	return nil
}

// revision asks where the server is, as cheaply as it can.
func revision(ctx context.Context, from source) (ledger.Version, error) {
	// A selector could make the server search far for the one object. But the
	// user's rights may be for one name alone.
	selector, _ := fields.ParseSelector(from.selection.Fields) // The caller has checked it.
	from.selection.Labels, from.selection.Fields = "", ""
	if name, ok := selector.RequiresExactMatch("metadata.name"); ok {
		from.selection.Fields = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	ignore := func(*wire.Object) error { return nil }
	page, _, err := from.page(ctx, from.selection.List(1, ""), ignore)
	if api.CauseOf(err) != api.Forbidden {
		return ledger.ParseVersion(page.ResourceVersion), err
	}
	from.selection = from.selection.Probe()
	version, streamErr := from.streamingList(ctx, ignore)
	if streamErr != nil {
		return version, err
	}
	return version, nil
}

func (a *audit) compare(ctx context.Context, from *source) error {
	if err := a.list(ctx, from); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, key := range a.ledger.Unvisited() {
		t, changed := a.changed[string(key)]
		if !changed || !t.deleted && !t.listed && t.version.AtMost(a.version) {
			a.mismatches[string(key)] = mismatch{gone: true}
		}
	}
	a.changed, a.listedAt = nil, a.version
	return nil
}

// list retries a later page, or a long list might never get through.
func (a *audit) list(ctx context.Context, from *source) (err error) {
	var key []byte
	each := func(o *wire.Object) error {
		key = a.ledger.KeyOf(key, o)
		a.listed(key, ledger.ParseUID(o.UID), ledger.ParseVersion(o.ResourceVersion))
		return nil
	}
	a.ledger.BeginPass()
	a.pager.restart()
	for failures := 1; ; failures++ {
		before := a.pager.pages
		a.version, err = a.pager.read(ctx, from, each)
		failure, ok := errors.AsType[*api.Error](err)
		if a.pager.pages > before {
			failures = 1
		}
		switch {
		case ok && failure.Cause == api.Forbidden && a.pager.token == "":
			// The user may have the right to watch and not to list.
			version, streamErr := from.streamingList(ctx, each)
			if api.CauseOf(streamErr) == api.Invalid {
				return err // The server has no streaming lists.
			}
			a.version = version
			return streamErr
		case !ok || a.pager.token == "" || failures > 2*triesBeforeChange:
			return err
		}
		if err := backoff.Sleep(ctx, max(backoff.Delay(failures, time.Second), failure.RetryAfter)); err != nil {
			return err
		}
	}
}

func (a *audit) listed(key []byte, uid ledger.UID, version ledger.Version) {
	a.mu.Lock()
	defer a.mu.Unlock()
	entry, known := a.ledger.Visit(key)
	t, changed := a.changed[string(key)]
	if changed {
		t.listed = true
		a.changed[string(key)] = t
	}
	agrees := known && entry.UID == uid && entry.Version == version
	superseded := changed && !t.version.Before(version)
	if !agrees && !superseded {
		s := mismatch{version: version}
		if entry.UID == uid {
			s.known = entry.Version
		}
		a.mismatches[string(key)] = s
		a.missed = a.missed || version.Ordered() && version.AtMost(a.complete) && !s.known.Opaque()
	}
}

// saw notes a change from the watch, before the ledger has it.
func (a *audit) saw(key []byte, version ledger.Version, deleted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, mismatched := a.mismatches[string(key)]
	if a.changed != nil {
		a.changed[string(key)] = watchChange{version, deleted, mismatched || a.changed[string(key)].listed}
	}
	switch {
	case mismatched && s.gone && deleted, mismatched && !s.gone && !version.Before(s.version):
		delete(a.mismatches, string(key))
	case !mismatched && !deleted && version.Before(a.listedAt):
		// It is older than the list and was not in it: its deletion is to come.
		a.mismatches[string(key)] = mismatch{gone: true}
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
	return len(a.mismatches)
}

// certainDifferences leaves out the objects whose version may only have another format: one is a
// number and the other not, or the server is known to do that.
func (a *audit) certainDifferences(mixedFormats bool) (n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.mismatches {
		if s.known.IsZero() || s.known.Opaque() == s.version.Opaque() && (!mixedFormats || s.known.Ordered()) {
			n++
		}
	}
	return n
}
