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
	dirs   dirs
	path   string
	first  bool        // no earlier run has left one
	reload bool        // one is owed
	info   fs.FileInfo // nil if it must be written again
}

// entry is one line. A later one replaces that for the same path.
type entry struct {
	Path   string `json:"path,omitzero"` // relative to the first folder
	Owner  owner  `json:"owner,omitzero"`
	Reload bool   `json:"reload,omitzero"`
}

// The line begins with its line break, so that one which was cut short spoils no other.
func (e entry) line() []byte {
	text, _ := json.Marshal(e) // Strings always encode.
	return append([]byte("\n# "), text...)
}

// newRecord names it after the selections, since several mirrors may share a folder.
func newRecord(s Spec) record {
	var selections []byte
	for _, s := range s.Selections {
		selections = fmt.Appendf(selections, "%q %q %q %q %q\n", s.Resources, s.Namespaces, s.NamespaceSelector, s.LabelSelector, s.FieldSelector)
	}
	return record{dirs: s.Dirs, path: filepath.Join(s.Dirs[0], fmt.Sprintf("%s%016x", ownPrefix, xxhash.Sum64(selections)))}
}

func (r *record) relative(path string) string {
	relative, _ := filepath.Rel(r.dirs[0], path) // Both are absolute.
	return relative
}

func (r *record) add(e entry) error {
	r.info = nil
	return r.dirs.in(r.path, func(root *os.Root, name string) error {
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return err
		}
		_, err = f.Write(e.line())
		return errors.Join(err, f.Close())
	})
}

func (m *Mirror) loadRecord() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := &m.record
	var text []byte
	err := r.dirs.in(r.path, func(root *os.Root, name string) (err error) {
		text, err = root.ReadFile(name)
		return err
	})
	if r.first = errors.Is(err, fs.ErrNotExist); err != nil && !r.first {
		return err
	}
	inEachFolder := map[string]string{r.dirs[0]: r.path}
	for line := range bytes.Lines(text) {
		var e entry
		_ = json.Unmarshal(bytes.TrimPrefix(line, []byte("#")), &e) // What was cut short was never acted on.
		r.reload = r.reload || e.Reload
		if path := filepath.Join(r.dirs[0], e.Path); r.dirs.check(path) == nil {
			m.files[path], inEachFolder[filepath.Dir(path)] = &file{owner: e.Owner, unconfirmed: true}, path
		}
	}
	for _, path := range inEachFolder {
		r.dirs.removeDrafts(path)
	}
	return nil
}

// saveRecord writes the record again if it has old lines, or has been lost.
func (m *Mirror) saveRecord() {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := &m.record
	if unchanged(r.path, r.info) {
		return
	}
	text := []byte("# The files that steadywatch mirror owns.")
	for path, f := range m.files {
		if f.owner != (owner{}) {
			text = append(text, entry{Path: r.relative(path), Owner: f.owner}.line()...)
		}
	}
	if r.reload {
		text = append(text, entry{Reload: true}.line()...)
	}
	// If this fails, the old record still names every file.
	if info, err := r.dirs.write(r.path, text, 0o644, func() {}); err == nil {
		r.info = info
	}
}
