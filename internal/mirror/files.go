package mirror

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"slices"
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
var errWaiting = errors.New("its object has yet to be read")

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
	} else if delete(m.pending, path); len(f.claims) == 0 {
		delete(m.files, path)
	}
}

func (m *Mirror) update(path string, f *file, c *claim, atHand contents) error {
	if f.unconfirmed = f.unconfirmed && (c == nil || f.owner.compare(c.owner) < 0); f.unconfirmed {
		return errWaiting
	}
	if c == nil {
		return m.remove(path, f)
	}
	if f.owner != c.owner { // The record comes first, so that no crash leaves a file that it lacks.
		if err := m.addToRecord(m.entryOf(path, c.owner)); err != nil {
			return err
		}
		f.owner = c.owner
	}
	if !unchanged(path, f.info) {
		f.sum, f.info = m.Dirs.read(path)
	}
	if f.info != nil && f.sum == c.sum && (f.info.Mode() == c.mode || runtime.GOOS == "windows") {
		return nil
	}
	content, ok := atHand[c.sum]
	if !ok {
		return errWaiting
	}
	return m.change("written", path, func() error {
		info, err := m.Dirs.write(path, content, c.mode)
		if err == nil {
			f.sum, f.info = c.sum, info
		}
		return err
	})
}

func (m *Mirror) remove(path string, f *file) (err error) {
	if f.owner != (owner{}) && m.Dirs.has(path) {
		err = m.change("removed", path, func() error { return m.Dirs.in(path, (*os.Root).Remove) })
	}
	if err == nil {
		f.owner, f.info, m.record.info = owner{}, nil, nil
	}
	return err
}

// change first records that a reload is owed, so that one follows even after a crash.
func (m *Mirror) change(how, path string, do func() error) error {
	if !m.record.reload && len(m.Reloads) > 0 {
		m.record.reload = true
		_ = m.addToRecord(entry{Reload: true}) // A full disk must not prevent a removal. saveRecord tries again.
	}
	err := do()
	if err == nil {
		m.counts.changes++
		signal(m.changes)
		m.Log.Debug("file changed", "path", path, "change", how)
	}
	return err
}
