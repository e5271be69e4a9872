package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// audit is one comparison of the server with the ledger. It lists on a goroutine
// of its own while the watch goes on, so a difference proves nothing yet: the watch may be about
// to deliver it.
type audit struct {
	ledger   *ledger.Ledger
	pager    *pager
	streams  bool           // try a streaming list first
	position ledger.Version // when the audit was started
	complete ledger.Version // the same; see [Checkpoint.complete]

	afterFailure bool // it is not routine, and waits for the budget
	sample       bool // it compares only the first page

	cancel context.CancelFunc
	done   chan struct{}

	mu         sync.Mutex
	reading    bool                   // it no longer waits for its turn
	changed    map[string]watchChange // by the watch, while the list is being read
	mismatches map[string]mismatch
	listedAt   ledger.Version // once it has been read

	findings findings // all but the differences are set before done is closed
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
	a.mu.Lock()
	a.reading = true
	a.mu.Unlock()
	f := &a.findings
	f.began = time.Now()
	if f.err = a.compare(ctx, from); f.err == nil && f.version.Before(a.position) {
		f.err = behind(f.version, a.position)
	}
	f.ended, f.paused = time.Now(), from.paused
}

func (a *audit) compare(ctx context.Context, from *source) error {
	if err := a.list(ctx, from); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var unlisted [][]byte
	if !a.sample {
		unlisted = a.ledger.Unvisited()
	}
	for _, key := range unlisted {
		t, changed := a.changed[string(key)]
		if !changed || !t.deleted && !t.listed && t.version.AtMost(a.findings.version) {
			a.mismatches[string(key)] = mismatch{gone: true}
		}
	}
	a.changed, a.listedAt = nil, a.findings.version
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
	if a.sample {
		page, _, err := from.page(ctx, from.selection.List(fullPage, ""), each)
		a.findings.version = ledger.ParseVersion(page.ResourceVersion)
		return err
	}
	if a.streams {
		if a.findings.version, err = from.streamingList(ctx, from.selection.StreamingList(), each); api.CauseOf(err) != api.Invalid {
			return err
		}
	}
	for failures := 1; ; failures++ {
		before := a.pager.pages
		a.findings.version, err = a.pager.read(ctx, from, each)
		failure, ok := errors.AsType[*api.Error](err)
		if a.pager.pages > before {
			failures = 1
		}
		switch {
		case refusesList(err) && a.pager.token == "" && (from.streams || failure.Cause == api.Forbidden):
			// The user may have the right to watch and not to list, or a gateway may refuse pages.
			version, streamErr := from.streamingList(ctx, from.selection.StreamingList(), each)
			if api.CauseOf(streamErr) == api.Invalid {
				return err // The server has no streaming lists.
			}
			a.findings.version = version
			return streamErr
		case !ok || a.pager.token == "" || failures > 2*triesBeforeChange:
			return err
		}
		if err := backoff.Sleep(ctx, backoff.Delay(failures, time.Second)); err != nil {
			return err
		}
	}
}

// refusesList reports whether another way to list might get another answer.
func refusesList(err error) bool {
	cause := api.CauseOf(err)
	return api.RetryAfter(err) == 0 && (cause == api.Forbidden || cause == api.Invalid || cause == api.Unsupported || cause == api.ServerError)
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
		a.findings.missed = a.findings.missed || version.Ordered() && version.AtMost(a.complete) && !s.known.Opaque()
	}
}

// saw notes a change from the watch, before the ledger has it.
func (a *audit) saw(key []byte, version ledger.Version, deleted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.reading {
		clear(a.changed) // The ledger has all earlier changes.
	}
	s, mismatched := a.mismatches[string(key)]
	if a.changed != nil {
		a.changed[string(key)] = watchChange{version, deleted, mismatched || a.changed[string(key)].listed}
	}
	switch {
	case mismatched && s.gone && deleted, mismatched && !s.gone && !version.Before(s.version):
		delete(a.mismatches, string(key))
	case !mismatched && !deleted && version.Before(a.listedAt) && !a.sample:
		// It is older than the list and was not in it: its deletion is to come.
		a.mismatches[string(key)] = mismatch{gone: true}
	}
}

// result returns the findings as they are now, once the list has ended.
func (a *audit) result() (_ findings, ok bool) {
	select {
	case <-a.done:
	default:
		return findings{}, false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	f := a.findings
	f.differences = len(a.mismatches)
	return f, true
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
