package mirror

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const (
	ownPrefix   = ".steadywatch-" // of records and drafts
	draftPrefix = ownPrefix + "draft-"

	// The limits of Linux, less some room for a draft's name.
	maxName, maxPath = 255, 4000
)

// dirs are the folders that the operator named. Nothing outside them is opened.
type dirs []string

func (d dirs) split(path string) (dir, name string, ok bool) {
	for _, dir := range d {
		if name, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(name) && name != "." {
			return dir, name, true
		}
	}
	return "", "", false
}

// check refuses a path that no retry could write.
func (d dirs) check(path string) error {
	_, name, ok := d.split(path)
	if !ok {
		return fmt.Errorf("%q is outside the allowed folders %q", wire.Shorten(path), []string(d))
	}
	for part := range strings.SplitSeq(name, string(filepath.Separator)) {
		if len(part) > maxName || len(path) > maxPath || strings.ContainsRune(part, 0) || strings.HasPrefix(part, ownPrefix) {
			return fmt.Errorf("%q is too long, has a NUL, or has a name that begins with %s", wire.Shorten(path), ownPrefix)
		}
	}
	return nil
}

// in opens the folder each time, since it may have been replaced.
func (d dirs) in(path string, do func(root *os.Root, name string) error) error {
	dir, name, _ := d.split(path) // It has been checked.
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root, name)
}

// read returns a file's checksum, or no info for anything but a readable file.
func (d dirs) read(path string) (sum uint64, info fs.FileInfo) {
	_ = d.in(path, func(root *os.Root, name string) error {
		before, err := root.Lstat(name)
		if err != nil || !before.Mode().IsRegular() {
			return err
		}
		f, err := root.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		hash := xxhash.New()
		if _, err = io.Copy(hash, f); err == nil {
			sum, info = hash.Sum64(), before
		}
		return err
	})
	return sum, info
}

// write replaces a file in one step, and calls before ahead of that.
func (d dirs) write(path string, content []byte, mode fs.FileMode, before func()) (info fs.FileInfo, err error) {
	err = d.in(path, func(root *os.Root, name string) error {
		if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		draft := filepath.Join(filepath.Dir(name), draftPrefix+rand.Text())
		f, err := root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer root.Remove(draft) //nolint:errcheck // It is gone if all went well.
		if _, err = f.Write(content); err == nil {
			err = f.Chmod(mode)
		}
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
		if old, err := root.Lstat(name); err == nil && old.IsDir() {
			if err := root.Remove(name); err != nil { // Only an empty one can be.
				return err
			}
		}
		if info, err = root.Lstat(draft); err != nil {
			return err
		}
		before()
		return root.Rename(draft, name)
	})
	return info, err
}

// remove removes anything but a folder, and calls before if there is such a thing.
func (d dirs) remove(path string, before func()) error {
	return d.in(path, func(root *os.Root, name string) error {
		switch info, err := root.Lstat(name); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), err == nil && info.IsDir():
			return nil
		case err != nil:
			return err
		}
		before()
		return root.Remove(name)
	})
}

// removeDrafts removes those that a crash has left beside a path.
func (d dirs) removeDrafts(path string) {
	_ = d.in(path, func(root *os.Root, name string) error {
		entries, err := fs.ReadDir(root.FS(), filepath.ToSlash(filepath.Dir(name)))
		for _, e := range entries {
			if strings.HasPrefix(e.Name(), draftPrefix) {
				_ = root.Remove(filepath.Join(filepath.Dir(name), e.Name()))
			}
		}
		return err
	})
}

// unchanged reports whether a file looks as it did.
func unchanged(path string, was fs.FileInfo) bool {
	is, err := os.Lstat(path)
	return was != nil && err == nil && os.SameFile(is, was) && is.Size() == was.Size() && is.ModTime().Equal(was.ModTime()) && is.Mode() == was.Mode()
}

func hasMode(info fs.FileInfo, mode fs.FileMode) bool {
	return info.Mode() == mode || runtime.GOOS == "windows" // That has no modes.
}
