// Package shown remembers the resources that each user of the proxy knows to exist: from a CRD, or from
// a list or a watch that worked. With that it finds the answers of discovery that are out of date.
package shown

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

const (
	// maxEntries limits the resources that are remembered, for all users together.
	maxEntries = 4096

	// maxSelection limits the bytes of the namespace and the selectors that are kept with each.
	maxSelection = 512

	// newFor is how long after a user was shown a CRD a 404 for its resource is doubted.
	newFor = time.Minute
)

// Resources holds what each user was shown. The zero value is empty.
type Resources struct {
	mu      sync.Mutex
	entries map[key]*entry
	count   uint64 // of the times that any was shown
}

// User is a hash of the headers that say who is asking, which may be long or secret.
type User [sha256.Size]byte

type key struct {
	user     User
	resource schema.GroupResource
}

type entry struct {
	versions []string  // none for a CRD that is pending or unknown
	defined  time.Time // when the user was last shown its CRD, or zero
	order    uint64    // the count when it was last shown

	// The user's rights may depend on these, from the last list or watch.
	namespace, labels, fields string

	etag         string    // of the last document that had it
	missingFrom  Document  // the first that has lacked it, until that has it again
	missingSince time.Time // zero if there is no such document
	nextCheck    time.Time
}

func (e *entry) hasCRD() bool { return !e.defined.IsZero() }

// touch returns the entry of a resource that is being shown. It needs the mutex.
func (s *Resources) touch(k key) *entry {
	e := s.entries[k]
	if e == nil {
		if len(s.entries) >= maxEntries {
			oldestFirst := slices.SortedFunc(maps.Keys(s.entries), func(a, b key) int { return cmp.Compare(s.entries[a].order, s.entries[b].order) })
			for _, old := range oldestFirst[:maxEntries/4] {
				delete(s.entries, old)
			}
		}
		// The names may be parts of a long URL.
		k.resource = schema.GroupResource{Group: strings.Clone(k.resource.Group), Resource: strings.Clone(k.resource.Resource)}
		if s.entries == nil {
			s.entries = map[key]*entry{}
		}
		e = new(entry)
		s.entries[k] = e
	}
	s.count++
	e.order = s.count
	return e
}

// setVersions forgets a resource that has none. It needs the mutex.
func (s *Resources) setVersions(k key, e *entry, versions []string) {
	if len(versions) == 0 {
		delete(s.entries, k)
	} else if !slices.Equal(e.versions, versions) {
		e.versions, e.etag, e.missingSince = versions, "", time.Time{}
	}
}

// Served notes that the server has accepted a list or a watch.
func (s *Resources) Served(user User, from *api.Selection) {
	k := key{user, from.Resource.GroupResource()}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.touch(k)
	if !slices.Contains(e.versions, from.Resource.Version) {
		s.setVersions(k, e, append(slices.Clip(e.versions), strings.Clone(from.Resource.Version)))
	}
	if len(from.Namespace)+len(from.Labels)+len(from.Fields) <= maxSelection {
		e.namespace, e.labels, e.fields = strings.Clone(from.Namespace), strings.Clone(from.Labels), strings.Clone(from.Fields)
	}
}

// Defined notes a CRD that a user is about to get. If it comes in a watch, so will its
// next change, and the server need not be asked.
func (s *Resources) Defined(user User, name string, crd discovery.CRD, watched bool) {
	if watched && crd.Pending {
		return
	}
	k := key{user, schema.ParseGroupResource(name)}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.touch(k)
	e.defined = time.Now()
	if crd.Pending || crd.Unknown {
		return
	}
	s.setVersions(k, e, crd.Versions)
	if watched {
		e.nextCheck = time.Now().Add(checkLasts)
	}
}

// JustDefined returns the served versions of a CRD that a user has just been shown. It has none if the
// CRD was pending or unknown.
func (s *Resources) JustDefined(user User, r schema.GroupResource) (versions []string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[key{user, r}]; e != nil && time.Since(e.defined) < newFor {
		return e.versions, true
	}
	return nil, false
}
