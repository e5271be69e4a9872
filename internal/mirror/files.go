package mirror

import (
	"errors"
	"io/fs"
	"slices"
)

// file is a path that is claimed, or that the record names.
type file struct {
	claims []*claim // the winner first
	losers []string // as last logged

	owner       owner // in the record; zero if the file is not ours
	unconfirmed bool  // an earlier run recorded the owner, who has not been listed since

	sum  uint64      // of the content that was last seen or written
	info fs.FileInfo // at that time, or nil
}

// These leave a path pending, but are no failures.
var (
	errUnconfirmed = errors.New("its owner may still be listed")
	errNoContent   = errors.New("its content is being fetched")
)

func (m *Mirror) fileAt(path string) *file {
	if m.files[path] == nil {
		m.files[path] = new(file)
	}
	return m.files[path]
}

// settle makes a path match its claims, or leaves it pending.
func (m *Mirror) settle(path string, atHand contents) {
	f := m.files[path]
	if losers := m.losers(path); !slices.Equal(losers, f.losers) {
		if f.losers = losers; len(losers) > 0 {
			winner := "a folder"
			if c := m.winner(path); c != nil {
				winner = c.owner.String()
			}
			m.Log.Warn("objects claim the same path", "path", path, "winner", winner, "losers", losers)
		}
	}
	if err := m.update(path, f, atHand); err != nil {
		m.leavePending(path, err)
		return
	}
	delete(m.pending, path)
	if len(f.claims) == 0 {
		delete(m.files, path)
	}
}

func (m *Mirror) update(path string, f *file, atHand contents) error {
	c := m.winner(path)
	if f.unconfirmed && (c == nil || f.owner.compare(c.owner) < 0) {
		return errUnconfirmed
	}
	if f.unconfirmed = false; c == nil {
		return m.remove(path, f)
	}
	if f.owner != c.owner { // The record comes first, so that no crash leaves a file that it lacks.
		if err := m.record.add(entry{m.record.relative(path), c.owner, false}); err != nil {
			return err
		}
		f.owner = c.owner
	}
	if !unchanged(path, f.info) {
		f.sum, f.info = dirs(m.Dirs).read(path)
	}
	if f.info != nil && f.sum == c.sum && hasMode(f.info, c.mode) {
		return nil
	}
	content, ok := atHand[c.sum]
	if !ok {
		return errNoContent
	}
	info, err := dirs(m.Dirs).write(path, content, c.mode, m.beforeChange)
	if err == nil {
		f.sum, f.info = c.sum, info
		m.Log.Debug("file written", "path", path, "object", c.owner.String())
	}
	return err
}

func (m *Mirror) remove(path string, f *file) error {
	if f.owner == (owner{}) {
		return nil
	}
	if err := dirs(m.Dirs).remove(path, m.beforeChange); err != nil {
		return err
	}
	m.Log.Debug("file removed", "path", path, "object", f.owner.String())
	f.owner, f.info, m.record.info = owner{}, nil, nil
	signal(m.repairs) // for the record
	return nil
}

// beforeChange records that a reload is owed, so that one follows even after a crash.
func (m *Mirror) beforeChange() {
	if m.counts.changes++; !m.record.reload && len(m.Reloads) > 0 {
		m.record.reload = true
		_ = m.record.add(entry{Reload: true}) // A full disk must not prevent a removal. saveRecord tries again.
	}
	signal(m.changes)
}

// confirmAll is called once all lists are complete, so that what they lack is gone.
func (m *Mirror) confirmAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for path, f := range m.files {
		if f.unconfirmed {
			f.unconfirmed = false
			m.settle(path, nil)
		}
	}
	m.synced = true
	signal(m.repairs)
}
