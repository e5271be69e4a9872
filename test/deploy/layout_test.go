//go:build unix

package deploy_test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

// A layout is the directory of an OCI layout. It is read without the library that wrote it.
type layout string

type descriptor struct {
	MediaType, Digest string
	Platform          struct{ OS, Architecture string }
}

// A document is an index or a manifest.
type document struct {
	Manifests, Layers []descriptor
	Config            descriptor
}

func (l layout) blob(d descriptor) string {
	return filepath.Join(string(l), "blobs", strings.Replace(d.Digest, ":", "/", 1))
}

func readJSON[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// entry returns the one index that the layout has.
func (l layout) entry() (descriptor, error) {
	var top document
	if err := readJSON(filepath.Join(string(l), "index.json"), &top); err != nil {
		return descriptor{}, err
	}
	if len(top.Manifests) != 1 {
		return descriptor{}, fmt.Errorf("%s has %d entries", l, len(top.Manifests))
	}
	return top.Manifests[0], nil
}

// An image is what a layout has for one platform.
type image struct {
	OS, Architecture, Author string
	Config                   struct {
		User            string
		Entrypoint, Env []string
		Labels          map[string]string
	}

	dir   string                 // where it is unpacked
	files map[string]*tar.Header // by their path in dir
}

// unpack returns the images by their platform in the index.
func (l layout) unpack(dir string) (map[string]*image, error) {
	entry, err := l.entry()
	if err != nil {
		return nil, err
	}
	var index document
	if err := readJSON(l.blob(entry), &index); err != nil {
		return nil, err
	}
	all := map[string]*image{}
	for _, d := range index.Manifests {
		var manifest document
		i := &image{dir: filepath.Join(dir, d.Platform.Architecture), files: map[string]*tar.Header{}}
		if err := errors.Join(readJSON(l.blob(d), &manifest), readJSON(l.blob(manifest.Config), i), os.MkdirAll(i.dir, 0o755)); err != nil {
			return nil, err
		}
		for _, layer := range manifest.Layers {
			if layer.MediaType != "application/vnd.oci.image.layer.v1.tar+gzip" {
				return nil, fmt.Errorf("%s has a layer of type %s", l, layer.MediaType)
			}
			if err := i.apply(l.blob(layer)); err != nil {
				return nil, err
			}
		}
		all[d.Platform.OS+"/"+d.Platform.Architecture] = i
	}
	return all, nil
}

// apply writes a layer's regular files. The others stay in i.files until a container needs them.
func (i *image) apply(layer string) error {
	file, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join("/", header.Name)
		if i.files[name] = header; header.Typeflag != tar.TypeReg {
			continue
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			return err
		}
		target := filepath.Join(i.dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.RemoveAll(target), os.WriteFile(target, content, forOthers(header))); err != nil {
			return err
		}
	}
}

// forOthers gives a file's owner only what the image gives to others. In a user namespace, the container's user owns all.
func forOthers(header *tar.Header) fs.FileMode { return fs.FileMode(header.Mode&0o7) * 0o111 }

// resolve follows the link that an image may have at a path, and returns the unpacked file.
func (i *image) resolve(name string) string {
	if header := i.files[name]; header != nil && header.Typeflag == tar.TypeSymlink {
		name = path.Join(path.Dir(name), header.Linkname)
	}
	return filepath.Join(i.dir, name)
}

// command adds the image's files to the volumes in root, and prepares to run its entrypoint
// there, with its user and its variables. The root is read-only.
func (i *image) command(t *testing.T, root string, args ...string) *rig.Process {
	t.Helper()
	dirs := []string{root}
	for _, name := range slices.Sorted(maps.Keys(i.files)) {
		var err error
		switch header, target := i.files[name], filepath.Join(root, name); header.Typeflag {
		case tar.TypeDir:
			dirs, err = append(dirs, target), os.Mkdir(target, 0o755)
		case tar.TypeSymlink:
			err = os.Symlink(header.Linkname, target)
		case tar.TypeReg:
			err = os.Link(filepath.Join(i.dir, name), target)
		}
		if !os.IsExist(err) { // A volume is there, or the way to one.
			rig.Must(t, err)
		}
	}
	// A runtime would add it.
	rig.Must(t, os.MkdirAll(filepath.Join(root, "dev"), 0o755))
	rig.Must(t, os.WriteFile(filepath.Join(root, os.DevNull), nil, 0o666))
	for _, dir := range dirs {
		rig.Must(t, os.Chmod(dir, 0o555))
		t.Cleanup(func() { rig.Must(t, os.Chmod(dir, 0o755)) })
	}

	var uid, gid int
	_, err := fmt.Sscanf(i.Config.User, "%d:%d", &uid, &gid)
	rig.Must(t, err)
	p := rig.Command(t, i.Config.Entrypoint[0], slices.Concat(i.Config.Entrypoint[1:], args)...).In("/")
	p.Cmd.Env, p.Cmd.SysProcAttr = append([]string{"HOME=/"}, i.Config.Env...), confine(t, root, uid, gid)
	return p
}
