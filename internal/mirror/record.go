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
	path   string
	first  bool        // all files are those of the first lists in a new folder
	reload bool        // one is owed
	info   fs.FileInfo // nil if it must be written again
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

func (m *Mirror) addToRecord(e entry) error {
	m.record.info = nil
	return m.Dirs.in(m.record.path, func(root *os.Root, name string) error {
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err == nil {
			_, err = f.Write(e.line())
			err = errors.Join(err, f.Close())
		}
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
	if unchanged(m.record.path, m.record.info) {
		return
	}
	text := append([]byte("# The files that steadywatch mirror owns."), entry{Reload: m.record.reload}.line()...)
	for path, f := range m.files {
		if f.owner != (owner{}) {
			text = append(text, m.entryOf(path, f.owner).line()...)
		}
	}
	if info, err := m.Dirs.write(m.record.path, text, 0o644); err == nil { // Otherwise the old one still serves.
		m.record.info = info
	}
}
