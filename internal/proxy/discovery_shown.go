package proxy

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

// maxShown limits the resources that are remembered, for all users together.
const maxShown = 4096

// maxSelection limits the bytes of the namespace and the selectors that are kept with each.
const maxSelection = 512

// shownResources holds the resources that each user knows to exist: from a CRD, or from a list or
// a watch that worked. One may have been deleted since, so the server is asked before
// discovery is held back for it.
type shownResources struct {
	mu      sync.Mutex
	entries map[shownKey]*shownResource
	count   uint64 // of the times that any was shown
}

// userID stands for the headers that say who is asking, which may be long or secret.
type userID [sha256.Size]byte

func userOf(c *clientRequest) userID { return sha256.Sum256([]byte(c.scope().user)) }

type shownKey struct {
	user     userID
	resource schema.GroupResource
}

type shownResource struct {
	versions []string // none for a CRD that is pending or unknown
	crd      bool     // the user was shown its CRD
	order    uint64   // the count when it was last shown

	// The user's rights may depend on these, from the last list or watch.
	namespace, labels, fields string

	etag         string    // of the last document that had it
	missingFrom  document  // the first that has lacked it, until that has it again
	missingSince time.Time // zero if there is no such document
	nextCheck    time.Time
}

// touch returns the entry of a resource that is being shown. The caller holds mu.
func (s *shownResources) touch(key shownKey) *shownResource {
	e := s.entries[key]
	if e == nil {
		if len(s.entries) >= maxShown {
			oldestFirst := slices.SortedFunc(maps.Keys(s.entries), func(a, b shownKey) int { return cmp.Compare(s.entries[a].order, s.entries[b].order) })
			for _, old := range oldestFirst[:maxShown/4] {
				delete(s.entries, old)
			}
		}
		// The names may be parts of a long URL.
		key.resource = schema.GroupResource{Group: strings.Clone(key.resource.Group), Resource: strings.Clone(key.resource.Resource)}
		if s.entries == nil {
			s.entries = map[shownKey]*shownResource{}
		}
		e = new(shownResource)
		s.entries[key] = e
	}
	s.count++
	e.order = s.count
	return e
}

// setVersions forgets a resource that has none. The caller holds mu.
func (s *shownResources) setVersions(key shownKey, e *shownResource, versions []string) {
	if len(versions) == 0 {
		delete(s.entries, key)
	} else if !slices.Equal(e.versions, versions) {
		e.versions, e.etag, e.missingSince = versions, "", time.Time{}
	}
}

// served notes that the server has accepted a list or a watch.
func (s *shownResources) served(c *clientRequest) {
	key, from := shownKey{userOf(c), resourceOf(c)}, &c.selection
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.touch(key)
	if !slices.Contains(e.versions, from.Resource.Version) {
		s.setVersions(key, e, append(slices.Clip(e.versions), strings.Clone(from.Resource.Version)))
	}
	if len(from.Namespace)+len(from.Labels)+len(from.Fields) <= maxSelection {
		e.namespace, e.labels, e.fields = strings.Clone(from.Namespace), strings.Clone(from.Labels), strings.Clone(from.Fields)
	}
}

// expected notes a resource that the proxy itself has found, for clients with the proxy's own
// identity. One that starts while discovery lags has been shown nothing yet.
func (s *shownResources) expected(r api.Resource) {
	for _, caller := range []string{"", ownCaller} {
		s.served(&clientRequest{selection: api.Selection{Resource: r}, caller: caller})
	}
}

// defined notes a CRD that a user is about to get. If it comes in a watch, so will its
// next change, and the server need not be asked.
func (s *shownResources) defined(user userID, name string, crd discovery.CRD, watched bool) {
	if watched && crd.Pending {
		return
	}
	key := shownKey{user, schema.ParseGroupResource(name)}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.touch(key)
	if e.crd = true; crd.Pending || crd.Unknown {
		return
	}
	if s.setVersions(key, e, crd.Versions); watched {
		e.nextCheck = time.Now().Add(checkLasts)
	}
}

// in returns the versions of a resource that a document is about. An empty one means any.
func (e *shownResource) in(doc document, r schema.GroupResource) []string {
	switch {
	case !doc.covers(r.Group):
		return nil
	case len(e.versions) == 0, doc.version != "" && slices.Contains(e.versions, doc.version):
		return []string{doc.version}
	case doc.version != "":
		return nil
	}
	return e.versions
}

// overdue reports whether discovery has lacked the resource for too long to wait again.
func (e *shownResource) overdue() bool {
	return !e.missingSince.IsZero() && time.Since(e.missingSince) >= maxDiscoveryWait
}

// unverified reports whether the document with an ETag may lack a resource that a user knows of.
// No ETag means any document.
func (s *shownResources) unverified(user userID, doc document, etag string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, e := range s.entries {
		if key.user == user && len(e.in(doc, key.resource)) > 0 && (etag == "" || e.etag != etag && !e.overdue()) {
			return true
		}
	}
	return false
}

// A missingResource is a copy of an entry, with a version that discovery lacks.
type missingResource struct {
	shownResource
	key     shownKey
	version string
}

// missing returns the resources that an answer lacks, and that are worth waiting for. The
// one that was shown last is first.
func (s *shownResources) missing(user userID, doc document, answer discovery.Answer, etag string) (all []missingResource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	broken := map[string]bool{} // by group
	for key, e := range s.entries {
		if key.user != user || !doc.covers(key.resource.Group) {
			continue
		}
		versions := e.in(doc, key.resource)
		i := slices.IndexFunc(versions, func(v string) bool {
			// Kopf drops a resource that it cannot patch, as it cannot that of an earlier CRD of this name.
			r := key.resource.WithVersion(v)
			return !answer.Has(r) || e.crd && answer.Terminating(r)
		})
		if i < 0 {
			if e.etag = cmp.Or(etag, e.etag); e.missingFrom == doc {
				e.missingSince = time.Time{}
			}
			continue
		}
		if e.missingSince.IsZero() {
			e.missingFrom, e.missingSince = doc, time.Now()
		}
		broken[key.resource.Group] = broken[key.resource.Group] || e.overdue()
		all = append(all, missingResource{*e, key, versions[i]})
	}
	// A broken aggregated API is waited for once, and not for each of its resources.
	all = slices.DeleteFunc(all, func(m missingResource) bool { return m.overdue() || !m.crd && broken[m.key.resource.Group] })
	slices.SortFunc(all, func(a, b missingResource) int { return cmp.Compare(b.order, a.order) })
	return all
}

// beginCheck reports whether the caller must ask the server about a resource. For some time,
// other callers need not.
func (s *shownResources) beginCheck(m *missingResource) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[m.key]
	if e == nil || time.Now().Before(e.nextCheck) {
		return false
	}
	e.nextCheck = time.Now().Add(checkLasts)
	return true
}

// endCheck stores the versions that the server has named, unless the user has been shown something newer.
func (s *shownResources) endCheck(m *missingResource, versions []string, retryAfter time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[m.key]
	if e == nil {
		return
	}
	if e.order == m.order {
		s.setVersions(m.key, e, versions)
	}
	confirmed := slices.Equal(e.versions, versions) && len(versions) > 0 && (m.version == "" || slices.Contains(versions, m.version))
	if e.nextCheck = e.nextCheck.Add(retryAfter); !confirmed {
		e.nextCheck = time.Time{}
	}
}
