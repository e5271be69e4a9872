package mirror

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"
)

// record is the file that tells the next run which files are ours. docs/reference/state-format.md
// describes it. Its lines are comments, for programs that read every file in the folder.
type record struct {
	path     string
	info     fs.FileInfo // as this run last wrote it
	outdated bool        // it has lines that no longer hold
	first    bool        // all files are those of the first lists in a new folder
	reload   bool        // one is owed
}

type entry struct {
	Path   string `json:",omitzero"` // relative to the first folder
	Owner  owner  `json:",omitzero"`
	Reload bool   `json:",omitzero"`
}

func (m *Mirror) entryOf(path string, o owner) entry {
	relative, _ := filepath.Rel(m.Dirs[0], path) // Both are absolute.
	return entry{Path: relative, Owner: o}
}

// line begins with its line break, so that one which was cut short spoils no other.
func (e entry) line() []byte {
	text, _ := json.Marshal(e) // Strings always encode.
	return append([]byte("\n# "), text...)
}

// addToRecord first writes the record again if it has been lost.
func (m *Mirror) addToRecord(e entry) error {
	r := &m.record
	if !unchanged(r.path, r.info) {
		if err := m.writeRecord(); err != nil {
			return err
		}
	}
	return m.Dirs.in(r.path, func(root *os.Root, name string) error {
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = f.Write(e.line())
		r.info, _ = f.Stat()
		r.outdated = true
		return err
	})
}

func (m *Mirror) loadRecord() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var name, text []byte // Mirrors of different selections may share a folder.
	for _, s := range m.Selections {
		name = fmt.Appendf(name, "%q %q %q %q %q\n", s.Resources, s.Namespaces, s.NamespaceSelector, s.LabelSelector, s.FieldSelector)
	}
	r, folders := &m.record, map[string]bool{m.Dirs[0]: true}
	r.path = filepath.Join(m.Dirs[0], fmt.Sprintf("%s%016x", ownPrefix, xxhash.Sum64(name)))
	err := m.Dirs.in(r.path, func(root *os.Root, name string) (err error) {
		text, err = root.ReadFile(name)
		return err
	})
	if r.first = errors.Is(err, fs.ErrNotExist); err != nil && !r.first {
		return err
	}
	for line := range bytes.Lines(text) {
		var e entry
		_ = json.Unmarshal(bytes.TrimPrefix(line, []byte("#")), &e) // What was cut short was never acted on.
		r.reload = r.reload || e.Reload
		if path := filepath.Join(m.Dirs[0], e.Path); m.Dirs.check(filepath.Split(path)) == nil && e.Path != "" {
			m.files[path], folders[filepath.Dir(path)] = &file{owner: e.Owner, unconfirmed: true}, true
		}
	}
	for folder := range folders {
		m.Dirs.removeDrafts(folder)
	}
	return nil
}

// saveRecord writes the record again if it has old lines, or has been lost.
func (m *Mirror) saveRecord() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.record.outdated || !unchanged(m.record.path, m.record.info) {
		_ = m.writeRecord() // No file changes unless it is in the record.
	}
}

func (m *Mirror) writeRecord() error {
	text := append([]byte("# The files that steadywatch mirror owns."), entry{Reload: m.record.reload}.line()...)
	for path, f := range m.files {
		if f.owner != (owner{}) {
			text = append(text, m.entryOf(path, f.owner).line()...)
		}
	}
	info, err := m.Dirs.write(m.record.path, text, 0o644)
	if err == nil {
		m.record.info, m.record.outdated = info, false
	}
	return err
}
