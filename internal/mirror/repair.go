package mirror

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	checkEvery = 3 * time.Second
	readEvery  = 5 * time.Minute // for an edit that has kept a file's size and time
	maxBackoff = 30 * time.Second

	fetchTimeout = time.Minute
	fetchSingly  = 20 // more objects are fetched with one list of their selection
)

// retry is the state of a pending path.
type retry struct {
	err   error
	tries int
	due   time.Time
}

func (r *retry) failed() bool {
	return !errors.Is(r.err, errUnconfirmed) && !errors.Is(r.err, errNoContent)
}

func (m *Mirror) leavePending(path string, err error) {
	r, now := m.pending[path], &retry{err: err}
	switch {
	case r == nil:
		m.pending[path] = now
		signal(m.repairs)
	case now.failed() || !r.failed(): // A failure stays in sight while its content is fetched again.
		r.err = err
	}
	if now.failed() && m.outage.Fail("", errors.New(path)) {
		m.Log.Warn("cannot update a file; retrying", "path", path, "error", err)
	}
}

// repairLoop calls inPlace whenever it has tried all files, after the lists were complete.
func (m *Mirror) repairLoop(ctx context.Context, inPlace func()) {
	checks, reads := time.Tick(checkEvery), time.Tick(readEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.repairs:
		case <-checks:
			m.check(false)
		case <-reads:
			m.check(true)
		}
		m.mu.Lock()
		synced := m.synced
		objects, downloads := m.retryPending()
		m.mu.Unlock()
		m.fetchAll(ctx, objects)
		for path, c := range downloads {
			m.download(ctx, path, c)
		}
		m.saveRecord()
		if synced && ctx.Err() == nil && (!m.ExitOnSync || m.unready() == nil) {
			inPlace()
		}
	}
}

// check finds the files that were lost or edited. Events can come between two of them.
func (m *Mirror) check(read bool) {
	m.mu.Lock()
	paths := slices.Collect(maps.Keys(m.files))
	m.mu.Unlock()
	for _, path := range paths {
		m.mu.Lock()
		if f := m.files[path]; f != nil && m.pending[path] == nil {
			if read {
				f.info = nil
			}
			if m.settle(path, nil); m.pending[path] != nil && !f.unconfirmed {
				m.Log.Info("file was lost or edited; putting it back", "path", path)
			}
		}
		m.mu.Unlock()
	}
}

// retryPending returns what must be fetched: objects by their selection, and downloads by their path.
func (m *Mirror) retryPending() (objects map[int]map[owner]bool, downloads map[string]*claim) {
	objects, downloads = map[int]map[owner]bool{}, map[string]*claim{}
	for path, r := range m.pending {
		if time.Now().Before(r.due) || m.files[path].unconfirmed {
			continue
		}
		r.tries++
		r.due = time.Now().Add(backoff.Delay(r.tries+3, maxBackoff))
		if m.settle(path, nil); m.pending[path] == nil || m.winner(path) == nil {
			continue
		}
		c := m.winner(path)
		if i := m.objects[c.owner].selection; c.url != "" {
			downloads[path] = c
		} else if objects[i] == nil {
			objects[i] = map[owner]bool{c.owner: true}
		} else {
			objects[i][c.owner] = true
		}
	}
	if len(m.pending) == 0 {
		if lasted, logged := m.outage.End(); logged {
			m.Log.Info("all files are up to date again", "after", lasted)
		}
	}
	return objects, downloads
}

func (m *Mirror) fetchAll(ctx context.Context, objects map[int]map[owner]bool) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	for i, owners := range objects {
		s := m.Selections[i]
		if len(owners) > fetchSingly {
			m.fetch(ctx, s)
			continue
		}
		for o := range owners {
			m.fetch(ctx, rule.Selection{
				Resources: []string{o.Kind + "s"}, Namespaces: []string{o.Namespace}, LabelSelector: s.LabelSelector,
				FieldSelector: strings.TrimPrefix(fmt.Sprint(s.FieldSelector, ",metadata.name=", o.Name), ","),
			})
		}
	}
}

// fetch lists a selection, and gives pending paths the content that their claims name. If the
// server has other content by now, an event is on its way. The mirror's own watchers report an outage.
func (m *Mirror) fetch(ctx context.Context, s rule.Selection) {
	w, err := m.newWatcher(s, slog.New(slog.DiscardHandler))
	if err != nil {
		return // The server has accepted the same options.
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		w.WaitForSync(ctx)
		cancel()
	}()
	_ = w.Run(ctx, func(_ context.Context, e steadywatch.Event[object]) error {
		atHand := contents{}
		for _, content := range keysOf(e) {
			atHand.add(content)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if s := m.objects[ownerOf(e)]; s != nil {
			for _, path := range s.paths {
				m.settle(path, atHand)
			}
		}
		return nil
	})
}
