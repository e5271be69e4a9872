package mirror

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// object is a ConfigMap or a Secret.
type object struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Data       map[string]string `json:"data"` // a Secret's is in base64
	BinaryData map[string][]byte `json:"binaryData"`
}

// owner names an object. The JSON is that of the record.
type owner struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Kind      string `json:"kind"` // "configmap" or "secret"
}

func ownerOf(e steadywatch.Event[object]) owner {
	return owner{e.Namespace, e.Name, strings.TrimSuffix(e.Resource.Resource, "s")}
}

func (o owner) String() string { return o.Kind + " " + o.Namespace + "/" + o.Name }

// compare puts the winner of a path first.
func (o owner) compare(p owner) int {
	return cmp.Or(cmp.Compare(o.Namespace, p.Namespace), cmp.Compare(o.Name, p.Name), cmp.Compare(o.Kind, p.Kind))
}

// source is what is kept of an object.
type source struct {
	selection int
	folder    string
	paths     []string
	refused   int // keys
}

// claim is what one key wants its file to be.
type claim struct {
	owner owner
	mode  fs.FileMode
	sum   uint64 // of the content; zero until that is downloaded
	url   string
}

// contents are those at hand, by their checksum.
type contents map[uint64][]byte

func (c contents) add(content []byte) uint64 {
	sum := xxhash.Sum64(content)
	c[sum] = content
	return sum
}

func keysOf(e steadywatch.Event[object]) map[string][]byte {
	keys := map[string][]byte{}
	maps.Copy(keys, e.Object.BinaryData)
	for key, value := range e.Object.Data {
		if keys[key] = []byte(value); ownerOf(e).Kind == "secret" {
			keys[key], _ = base64.StdEncoding.DecodeString(value) // The server has encoded it.
		}
	}
	return keys
}

// apply replaces an object's claims, and updates the paths of the old and the new ones.
func (m *Mirror) apply(selection int, e steadywatch.Event[object]) {
	o := ownerOf(e)
	if e.Err != nil {
		m.Log.Warn("object is not mirrored", "object", o.String(), "error", e.Err)
		return
	}
	var paths []string
	if old := m.objects[o]; old != nil {
		for _, path := range old.paths {
			m.files[path].claims = slices.DeleteFunc(m.files[path].claims, func(c *claim) bool { return c.owner == o })
		}
		paths = slices.Concat(old.paths, m.countFolders(old, -1))
		delete(m.objects, o)
	}
	atHand := contents{}
	if e.Type != steadywatch.Deleted {
		s := m.addClaims(o, e, atHand)
		s.selection, m.objects[o] = selection, s
		paths = slices.Concat(paths, m.countFolders(s, +1), s.paths)
	}
	// A file or a folder that goes may make room for one that comes.
	for _, won := range [...]bool{false, true} {
		for _, path := range paths {
			if m.files[path] != nil && (m.winner(path) != nil) == won {
				m.settle(path, atHand)
			}
		}
	}
}

func (m *Mirror) addClaims(o owner, e steadywatch.Event[object], atHand contents) *source {
	s := &source{folder: m.Dirs[0]}
	if folder := e.Object.Metadata.Annotations[m.FolderAnnotation]; filepath.IsAbs(folder) {
		s.folder = filepath.Clean(folder)
	} else {
		s.folder = filepath.Join(s.folder, folder)
	}
	keys := keysOf(e)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		path, c, err := m.claimOf(o, s.folder, key, keys[key], atHand)
		if err == nil && c.url != "" && slices.Contains(s.paths, path) {
			err = fmt.Errorf("another key has the file %s", filepath.Base(path))
		}
		if err != nil {
			s.refused++
			m.Log.Warn("key is not mirrored", "object", o.String(), "key", wire.Shorten(key), "error", err)
			continue
		}
		f := m.fileAt(path)
		at, _ := slices.BinarySearchFunc(f.claims, o, func(c *claim, o owner) int { return c.owner.compare(o) })
		f.claims, s.paths = slices.Insert(f.claims, at, c), append(s.paths, path)
	}
	return s
}

func (m *Mirror) claimOf(o owner, folder, key string, value []byte, atHand contents) (path string, c *claim, err error) {
	c = &claim{owner: o, mode: cmp.Or(m.Mode, map[string]fs.FileMode{"secret": 0o600}[o.Kind], 0o644)}
	if name, ok := strings.CutSuffix(key, ".url"); ok && m.Downloads {
		key, c.url = name, strings.TrimSpace(string(value))
		err = m.checkURL(c.url)
	} else {
		c.sum = atHand.add(value)
	}
	if m.UniqueNames {
		key = fmt.Sprintf("namespace_%s.%s_%s.%s", o.Namespace, o.Kind, o.Name, key)
	}
	if path = filepath.Join(folder, key); filepath.Dir(path) != folder || filepath.Base(path) != key {
		err = fmt.Errorf("%q is no name of a file", wire.Shorten(key))
	}
	return path, c, cmp.Or(err, dirs(m.Dirs).check(path))
}

// countFolders counts an object in the folders above its files, and returns them, since another
// object may claim one as a file.
func (m *Mirror) countFolders(s *source, n int) (folders []string) {
	for folder := s.folder; len(s.paths) > 0 && folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if m.folders[folder] += n; m.folders[folder] == 0 {
			delete(m.folders, folder)
		}
		folders = append(folders, folder)
	}
	return folders
}

// winner returns nil if no object claims the path, or one needs it as a folder.
func (m *Mirror) winner(path string) *claim {
	if claims := m.files[path].claims; len(claims) > 0 && m.folders[path] == 0 {
		return claims[0]
	}
	return nil
}

// losers returns the objects whose claim on a path gives no file.
func (m *Mirror) losers(path string) (losers []string) {
	for _, c := range m.files[path].claims {
		if c != m.winner(path) {
			losers = append(losers, c.owner.String())
		}
	}
	return losers
}
