package mirror

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch"
)

// object is a ConfigMap or a Secret.
type object struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Data       map[string]string `json:"data"`
	BinaryData map[string][]byte `json:"binaryData"`
}

func (o *object) keys(kind string) map[string][]byte {
	keys := map[string][]byte{}
	maps.Copy(keys, o.BinaryData)
	for key, value := range o.Data {
		if keys[key] = []byte(value); kind == "secret" {
			keys[key], _ = base64.StdEncoding.DecodeString(value) // The server has encoded it.
		}
	}
	return keys
}

// owner names an object. Kind is "configmap" or "secret".
type owner struct{ Namespace, Name, Kind string }

func (o owner) String() string { return o.Kind + " " + o.Namespace + "/" + o.Name }

// compare puts the winner of a path first.
func (o owner) compare(p owner) int {
	return cmp.Or(cmp.Compare(o.Namespace, p.Namespace), cmp.Compare(o.Name, p.Name), cmp.Compare(o.Kind, p.Kind))
}

// source is what is kept of an object.
type source struct {
	folder  string
	paths   []string
	refused int // keys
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

// handle replaces an object's claims. It never fails: a file that cannot be written must not hold back the others.
func (m *Mirror) handle(_ context.Context, e steadywatch.Event[object]) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	o, atHand := owner{e.Namespace, e.Name, strings.TrimSuffix(e.Resource.Resource, "s")}, contents{}
	if e.Err != nil {
		m.Log.Warn("object is not mirrored", "object", o.String(), "error", e.Err)
		return nil
	}
	old := m.objects[o]
	m.record.first = m.record.first && !m.synced
	for _, path := range old.paths {
		m.files[path].claims = slices.DeleteFunc(m.files[path].claims, func(c *claim) bool { return c.owner == o })
	}
	delete(m.objects, o)
	if e.Type != steadywatch.Deleted {
		m.objects[o] = m.addClaims(o, e.Object, atHand)
	}
	paths := slices.Concat(old.paths, m.countFolders(old, -1), m.countFolders(m.objects[o], +1), m.objects[o].paths)
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	for _, goes := range [...]bool{true, false} { // What goes may make room for what comes.
		for _, path := range paths {
			if m.files[path] != nil && goes == (m.winner(path) == nil) {
				m.settle(path, atHand)
			}
		}
	}
	return nil
}

func (m *Mirror) addClaims(o owner, from *object, atHand contents) (s source) {
	if s.folder = filepath.Clean(from.Metadata.Annotations[m.FolderAnnotation]); !filepath.IsAbs(s.folder) {
		s.folder = filepath.Join(m.Dirs[0], s.folder)
	}
	keys := from.keys(o.Kind)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		c := &claim{owner: o, mode: cmp.Or(m.Mode, map[string]fs.FileMode{"secret": 0o600}[o.Kind], 0o644)}
		name, download := strings.CutSuffix(key, ".url")
		var err error
		if _, taken := keys[name]; !download || taken || m.DownloadHosts == nil {
			name, c.sum = key, atHand.add(keys[key])
		} else {
			c.url = strings.TrimSpace(string(keys[key]))
			err = m.checkURL(c.url)
		}
		if m.UniqueNames {
			name = fmt.Sprintf("namespace_%s.%s_%s.%s", o.Namespace, o.Kind, o.Name, name)
		}
		if err := cmp.Or(err, m.Dirs.check(s.folder, name)); err != nil {
			s.refused++
			m.Log.Warn("key is not mirrored", "object", o.String(), "key", key, "error", err)
			continue
		}
		path := filepath.Join(s.folder, name)
		f := cmp.Or(m.files[path], new(file))
		m.files[path], f.claims, s.paths = f, append(f.claims, c), append(s.paths, path)
		slices.SortFunc(f.claims, func(a, b *claim) int { return a.owner.compare(b.owner) })
	}
	return s
}

// countFolders counts an object in the folders above its files. It returns them, since another may claim one as a file.
func (m *Mirror) countFolders(s source, n int) (folders []string) {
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
	if f := m.files[path]; f != nil && len(f.claims) > 0 && m.folders[path] == 0 {
		return f.claims[0]
	}
	return nil
}
