package mirror

import (
	"errors"
	"io/fs"
	"runtime"
	"slices"

	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// file is a path that is claimed, or that the record names.
type file struct {
	claims      []*claim    // the winner first
	losers      []string    // as last logged
	owner       owner       // in the record; zero if the file is not ours
	unconfirmed bool        // an earlier run recorded the owner, who has not been listed since
	sum         uint64      // of the content that was last seen or written
	info        fs.FileInfo // at that time, or nil
}

// errWaiting leaves a path pending, but is no failure.
var errWaiting = errors.New("not all objects have been read")

// settle makes a path match its claims, or leaves it pending.
func (m *Mirror) settle(path string, atHand contents) {
	f, c, winner := m.files[path], m.winner(path), "a folder"
	var losers []string
	for _, other := range f.claims {
		if other == c {
			winner = c.owner.String()
		} else {
			losers = append(losers, other.owner.String())
		}
	}
	if len(losers) > 0 && !slices.Equal(losers, f.losers) {
		m.Log.Warn("objects claim the same path", "path", path, "winner", winner, "losers", losers)
	}
	f.losers = losers
	if err := m.update(path, f, c, atHand); err != nil {
		m.leavePending(path, err)
		return
	}
	delete(m.pending, path)
	if len(f.claims) == 0 {
		delete(m.files, path)
	}
}

func (m *Mirror) update(path string, f *file, c *claim, atHand contents) error {
	if f.unconfirmed && (c == nil || f.owner.compare(c.owner) < 0) {
		return errWaiting
	}
	f.unconfirmed = false
	if c == nil {
		return m.remove(path, f)
	}
	if !unchanged(path, f.info) {
		f.sum, f.info = m.Dirs.read(path)
	}
	equal := f.info != nil && f.sum == c.sum && (f.info.Mode() == c.mode || runtime.GOOS == "windows")
	content, ok := atHand[c.sum]
	switch {
	case equal && f.owner == c.owner:
		return nil
	case !equal && !ok:
		return errWaiting
	}
	// The record comes first, so that no crash leaves a file that it lacks, or loses a reload.
	e := m.entryOf(path, c.owner)
	e.Reload = !equal && len(m.Reloads) > 0
	if err := m.addToRecord(e); err != nil {
		return err
	}
	if f.owner = c.owner; equal {
		return nil
	}
	info, err := m.Dirs.write(path, content, c.mode)
	if err == nil {
		f.sum, f.info = c.sum, info
		m.changed(path)
	}
	return err
}

func (m *Mirror) remove(path string, f *file) error {
	if f.owner == (owner{}) {
		return nil
	}
	err := m.Dirs.remove(path) // After a crash the record still has the path, so the reload is not lost.
	if err == nil {
		f.owner, f.info, m.record.outdated = owner{}, nil, true
		m.changed(path)
	}
	return err
}

func (m *Mirror) changed(path string) {
	m.counts.changes++
	m.record.reload = len(m.Reloads) > 0
	channel.Signal(m.changes)
	m.Log.Debug("file changed", "path", path)
}
