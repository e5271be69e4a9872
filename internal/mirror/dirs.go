package mirror

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	ownPrefix        = ".steadywatch-" // of records and drafts
	draftPrefix      = ownPrefix + "draft-"
	maxName, maxPath = 255, 4000 // the limits of Linux, less some room for a draft's name
)

// Dirs are the folders that the operator named, as absolute paths. Nothing outside them is opened.
// Files go to the first, unless an annotation names another.
type Dirs []string

// split returns the innermost of the folders that has a path, and the path's name in it.
func (d Dirs) split(path string) (dir, name string) {
	for _, other := range d {
		if in, err := filepath.Rel(other, path); err == nil && filepath.IsLocal(in) && in != "." && len(other) > len(dir) {
			dir, name = other, in
		}
	}
	return dir, name
}

// check refuses a file that no retry could write, and one behind a link, which would have two paths.
func (d Dirs) check(folder, file string) error {
	path := filepath.Join(folder, file)
	dir, name := d.split(path)
	if name == "" || filepath.Base(path) != file {
		return fmt.Errorf("%.300q is no file in the allowed folders, %q", path, []string(d))
	}
	for part := range strings.SplitSeq(name, string(filepath.Separator)) {
		if len(part) > maxName || len(path) > maxPath || strings.ContainsRune(part, 0) || strings.HasPrefix(part, ownPrefix) {
			return fmt.Errorf("%.300q is too long, has a NUL, or has a name that begins with %s", path, ownPrefix)
		}
		dir = filepath.Join(dir, part)
		if _, err := os.Readlink(dir); err == nil && dir != path {
			return fmt.Errorf("%q is a link", dir)
		}
	}
	return nil
}

// in takes a path that has been checked. It opens the folder each time, since that may have been replaced.
func (d Dirs) in(path string, do func(root *os.Root, name string) error) error {
	dir, name := d.split(path)
	made := os.MkdirAll(dir, 0o755)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return cmp.Or(made, err)
	}
	defer root.Close()
	return do(root, name)
}

// read returns a file's checksum, or no info for anything but a readable file that could be ours.
func (d Dirs) read(path string) (sum uint64, info fs.FileInfo) {
	_ = d.in(path, func(root *os.Root, name string) error {
		if found, err := root.Lstat(name); err == nil && found.Mode().IsRegular() && found.Size() <= maxDownload {
			if content, err := root.ReadFile(name); err == nil {
				sum, info = xxhash.Sum64(content), found
			}
		}
		return nil
	})
	return sum, info
}

// write replaces a file in one step.
func (d Dirs) write(path string, content []byte, mode fs.FileMode) (info fs.FileInfo, err error) {
	err = d.in(path, func(root *os.Root, name string) error {
		draft := filepath.Join(filepath.Dir(name), draftPrefix+rand.Text())
		defer root.Remove(draft) //nolint:errcheck // It is gone if all went well.
		err := cmp.Or(root.MkdirAll(filepath.Dir(name), 0o755), root.WriteFile(draft, content, 0o600), root.Chmod(draft, mode))
		if old, absent := root.Lstat(name); err == nil && absent == nil && old.IsDir() {
			err = removeEmpty(root, name)
		}
		if err != nil {
			return err
		}
		info, _ = root.Lstat(draft)
		return root.Rename(draft, name)
	})
	return info, err
}

// removeEmpty removes a folder if it has nothing but folders.
func removeEmpty(root *os.Root, name string) error {
	entries, _ := fs.ReadDir(root.FS(), filepath.ToSlash(name))
	for _, e := range entries {
		if e.IsDir() {
			_ = removeEmpty(root, filepath.Join(name, e.Name())) // If it stays, so does its parent.
		}
	}
	return root.Remove(name)
}

// remove removes anything but a folder.
func (d Dirs) remove(path string) error {
	return d.in(path, func(root *os.Root, name string) error {
		if info, err := root.Lstat(name); err == nil && !info.IsDir() || errors.Is(err, fs.ErrPermission) {
			return root.Remove(name)
		}
		return nil
	})
}

// removeDrafts removes those that a crash has left in a folder.
func (d Dirs) removeDrafts(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), draftPrefix) {
			_ = d.remove(filepath.Join(folder, e.Name()))
		}
	}
}

// unchanged reports whether a file looks as it did.
func unchanged(path string, was fs.FileInfo) bool {
	is, err := os.Lstat(path)
	return was != nil && err == nil && os.SameFile(is, was) && is.Size() == was.Size() && is.ModTime().Equal(was.ModTime()) && is.Mode() == was.Mode()
}
