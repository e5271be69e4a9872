package simapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// An object is one version of an object. It is never changed once stored.
type object struct {
	key string
	*unstructured.Unstructured
}

// A write takes a key from one object to the next. Either may be nil.
type write struct {
	revision      int64
	at            time.Time
	key           string
	before, after *object
	lost          bool // no watch gets it
}

// contents are the objects of one resource, and the writes that led to them.
type contents struct {
	objects map[string]*object
	log     []write // the server's history, which a restore cuts short
}

// A collection is one resource in storage, and its watch cache.
type collection struct {
	contents
	cache    watchCache // read it through [Server.cache]
	resource Resource
	served   bool
	written  []write // the test's history, to which a restore adds
	oldest   int64   // a watch from before this revision has expired
	restarts int     // a watch ends when this changes
}

func (c *collection) restart(revision int64) {
	c.oldest = revision
	c.restarts++
	c.fillCache(revision)
}

// lastWrite is the revision of the last write in the log, or 0.
func (c *contents) lastWrite() int64 {
	if len(c.log) == 0 {
		return 0
	}
	return c.log[len(c.log)-1].revision
}

func (c *contents) apply(w write) {
	store(c.objects, w.key, w.after)
	c.log = append(c.log, w)
}

// since returns the writes after a revision.
func (c *contents) since(revision int64) []write {
	i, _ := slices.BinarySearchFunc(c.log, revision+1, func(w write, r int64) int { return cmp.Compare(w.revision, r) })
	return c.log[i:]
}

// at returns the objects as they were at a revision.
func (c *contents) at(revision int64) map[string]*object {
	objects := maps.Clone(c.objects)
	for _, w := range slices.Backward(c.since(revision)) {
		store(objects, w.key, w.before)
	}
	return objects
}

func store(objects map[string]*object, key string, o *object) {
	if o == nil {
		delete(objects, key)
	} else {
		objects[key] = o
	}
}

func sorted(objects map[string]*object) []*object {
	return slices.SortedFunc(maps.Values(objects), func(a, b *object) int { return cmp.Compare(a.key, b.key) })
}

func (s *Server) collection(r Resource) *collection {
	c := s.collections[r.GVR().GroupResource()]
	if c == nil {
		panic(fmt.Sprintf("simapi: %s was never installed", r.Plural))
	}
	return c
}

// Put creates or updates the object at key, which is "namespace/name", or "name"
// for a cluster-scoped resource. It applies the JSON merge patches, and returns
// the resourceVersion, which is new even if nothing else is.
func (s *Server) Put(r Resource, key string, patches ...string) string {
	s.lock()
	defer s.mu.Unlock()
	s.revision++
	return s.put(s.collection(r), key, patches)
}

// Replace stores a whole object, and keeps u. It fills in the UID and the time of
// creation if they are missing. Another UID than the stored one means a new object, so
// the old one is deleted first. As on a real server, an equal object is no change.
func (s *Server) Replace(r Resource, u *unstructured.Unstructured) {
	s.lock()
	defer s.mu.Unlock()
	c, key := s.collection(r), path.Join(u.GetNamespace(), u.GetName())
	if old := c.objects[key]; old != nil && u.GetUID() != "" && u.GetUID() != old.GetUID() {
		s.delete(c, key)
	}
	base := s.base(c, key)
	u.SetUID(cmp.Or(u.GetUID(), base.GetUID()))
	u.SetCreationTimestamp(cmp.Or(u.GetCreationTimestamp(), base.GetCreationTimestamp()))
	u.SetResourceVersion(base.GetResourceVersion())
	if c.objects[key] == nil || !reflect.DeepEqual(u.Object, base.Object) {
		s.revision++
		s.write(c, key, &object{key, u})
	}
}

// Together puts some objects and deletes others in one revision, as etcd deletes
// all keys of a lease. No key may come twice.
func (s *Server) Together(r Resource, puts, deletes []string) {
	s.lock()
	defer s.mu.Unlock()
	c := s.collection(r)
	s.revision++
	for _, key := range puts {
		s.put(c, key, nil)
	}
	for _, key := range deletes {
		if c.objects[key] != nil {
			s.write(c, key, nil)
		}
	}
}

func (s *Server) put(c *collection, key string, patches []string) string {
	u := s.base(c, key)
	for _, patch := range patches {
		must(u.UnmarshalJSON(value(jsonpatch.MergePatch(value(json.Marshal(u)), []byte(patch)))))
	}
	if c.resource.Aggregated || c.resource.MixedFormats || c.resource.MixedListFormats {
		u.SetGeneration(u.GetGeneration() + 1) // Such a version alone does not show a change.
	}
	s.write(c, key, &object{key, u})
	return u.GetResourceVersion()
}

// base returns a copy of the object at key, or a new one.
func (s *Server) base(c *collection, key string) *unstructured.Unstructured {
	if old := c.objects[key]; old != nil {
		return old.DeepCopy()
	}
	return s.create(c.resource, key)
}

func (s *Server) create(r Resource, key string) *unstructured.Unstructured {
	namespace, name, namespaced := strings.Cut(key, "/")
	if namespaced == r.ClusterScoped {
		panic(fmt.Sprintf("simapi: the key %q does not fit the scope of %s", key, r.Plural))
	}
	if !namespaced {
		namespace, name = "", key
	}
	s.uids++
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(r.GVK())
	u.SetNamespace(namespace)
	u.SetName(name)
	u.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", s.uids)))
	u.SetCreationTimestamp(metav1.NewTime(time.Now()))
	return u
}

// Delete deletes the object at key, and reports whether there was one.
func (s *Server) Delete(r Resource, key string) bool {
	s.lock()
	defer s.mu.Unlock()
	return s.delete(s.collection(r), key)
}

// Has reports whether there is an object at key.
func (s *Server) Has(r Resource, key string) bool {
	s.lock()
	defer s.mu.Unlock()
	return s.collection(r).objects[key] != nil
}

// Keys returns the keys of the selected objects, in order.
func (s *Server) Keys(r Resource, sel Selection) (keys []string) {
	s.lock()
	defer s.mu.Unlock()
	c := s.collection(r)
	for _, o := range value(sel.compile(c.resource)).pick(c.objects) {
		keys = append(keys, o.key)
	}
	return keys
}

// Empty deletes all that is in a namespace, by resource and name.
func (s *Server) Empty(namespace string) {
	s.lock()
	defer s.mu.Unlock()
	byName := func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) }
	for _, resource := range slices.SortedFunc(maps.Keys(s.collections), byName) {
		c := s.collections[resource]
		for _, o := range sorted(c.objects) {
			if o.GetNamespace() == namespace {
				s.delete(c, o.key)
			}
		}
	}
}

func (s *Server) delete(c *collection, key string) bool {
	if c.objects[key] == nil {
		return false
	}
	s.revision++
	s.write(c, key, nil)
	return true
}

// write makes a change in the present revision.
func (s *Server) write(c *collection, key string, o *object) {
	if o != nil {
		o.SetResourceVersion(c.resource.version(s.revision))
	}
	w := write{revision: s.revision, at: time.Now(), key: key, before: c.objects[key], after: o, lost: s.behavior.LoseChanges}
	c.apply(w)
	c.written = append(c.written, w)
	s.wake()
}

// Written returns every change to a resource, as seen through a selection.
func (s *Server) Written(r Resource, sel Selection) (changes []check.Change) {
	for _, w := range s.Writes(r, sel) {
		changes = append(changes, w.Change)
	}
	return changes
}

// Writes is [Server.Written] with the time of each change.
func (s *Server) Writes(r Resource, sel Selection) (writes []check.Write) {
	s.lock()
	defer s.mu.Unlock()
	c := s.collection(r)
	f := value(sel.compile(c.resource))
	for _, w := range c.written {
		if e, ok := f.see(w); ok {
			writes = append(writes, check.Write{At: w.at, Change: check.Change{
				Type:            check.Type(e.kind),
				Namespace:       e.object.GetNamespace(),
				Name:            e.object.GetName(),
				UID:             string(e.object.GetUID()),
				ResourceVersion: e.version,
			}})
		}
	}
	return writes
}

// must and value stop a test that has handed the server something impossible.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("simapi: %w", err))
	}
}

func value[T any](v T, err error) T {
	must(err)
	return v
}
