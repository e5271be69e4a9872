package shown

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

const (
	// MaxWait is how long discovery is waited for, for one resource. client-go waits for 32 s.
	// https://github.com/kubernetes/client-go/blob/v0.34.0/discovery/discovery_client.go#L57
	MaxWait = 25 * time.Second

	// checkLasts is how long the answer to a [Check] is trusted.
	checkLasts = 5 * time.Second

	// maxChecks is how many checks in a row may show that discovery is right. The other resources that
	// it lacks then count as deleted too.
	maxChecks = 4
)

// Document names one of the documents of discovery.
type Document struct {
	Core           bool // it is under /api
	Group, Version string
	Aggregated     bool
}

// IsRoot reports whether it is /api or /apis.
func (d Document) IsRoot() bool { return d.Group == "" && d.Version == "" }

func (d Document) covers(group string) bool {
	return d.Core == (group == "") && (d.Group == "" || d.Group == group)
}

// in returns the versions of a resource that a document is about. An empty one means any.
func (e *entry) in(doc Document, r schema.GroupResource) []string {
	switch {
	case !doc.covers(r.Group):
		return nil
	case len(e.versions) == 0, doc.Version != "" && slices.Contains(e.versions, doc.Version):
		return []string{doc.Version}
	case doc.Version != "":
		return nil
	}
	return e.versions
}

// overdue reports whether discovery has lacked the resource for too long to wait again.
func (e *entry) overdue() bool {
	return !e.missingSince.IsZero() && time.Since(e.missingSince) >= MaxWait
}

// Unverified reports whether the document with an ETag may lack a resource that a user knows of.
// No ETag means any document.
func (s *Resources) Unverified(user User, doc Document, etag string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, e := range s.entries {
		if k.user == user && len(e.in(doc, k.resource)) > 0 && (etag == "" || e.etag != etag && !e.overdue()) {
			return true
		}
	}
	return false
}

// Hidden reports whether the last answer of some document lacked a resource that a user knows of.
func (s *Resources) Hidden(r schema.GroupResource) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, e := range s.entries {
		if k.resource == r && !e.missingSince.IsZero() {
			return true
		}
	}
	return false
}

// Missing is a resource that a user knows of, and that an answer lacks.
type Missing struct {
	Selection api.Selection // with the version that is lacking, and what the user last selected
	Versions  []string      // all that the user knows of
	HasCRD    bool          // the user was shown its CRD
	Since     time.Time

	key   key
	order uint64
}

// A Check asks the server at which versions a resource exists, since it may have been deleted.
type Check func(context.Context, *Missing) (versions []string, err error)

// Contradiction returns a resource that exists, that a user knows of, and that an answer lacks, or nil.
func (s *Resources) Contradiction(ctx context.Context, user User, doc Document, answer discovery.Answer, etag string, check Check) *Missing {
	for checks := 0; ; checks++ {
		missing := s.missing(user, doc, answer, etag)
		switch {
		case len(missing) == 0:
			return nil
		case ctx.Err() != nil, !s.beginCheck(missing[0]):
			return missing[0]
		case checks == maxChecks:
			for _, m := range missing {
				s.endCheck(m, nil, 0)
			}
			return nil
		}
		versions, err := check(ctx, missing[0])
		s.endCheck(missing[0], versions, api.RetryAfter(err))
	}
}

// missing returns the resources that an answer lacks, and that are worth waiting for. The
// one that was shown last is first.
func (s *Resources) missing(user User, doc Document, answer discovery.Answer, etag string) (all []*Missing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	broken := map[string]bool{} // by group
	for k, e := range s.entries {
		if k.user != user || !doc.covers(k.resource.Group) {
			continue
		}
		version, lacks := e.compare(k.resource, doc, answer, etag)
		switch {
		case lacks && e.overdue():
			broken[k.resource.Group] = true
		case lacks:
			selection := api.Selection{Namespace: e.namespace, Labels: e.labels, Fields: e.fields}
			selection.Resource.GroupVersionResource = k.resource.WithVersion(version)
			all = append(all, &Missing{selection, e.versions, e.hasCRD(), e.missingSince, k, e.order})
		}
	}
	// A broken aggregated API is waited for once, and not for each of its resources.
	all = slices.DeleteFunc(all, func(m *Missing) bool { return !m.HasCRD && broken[m.key.resource.Group] })
	slices.SortFunc(all, func(a, b *Missing) int { return cmp.Compare(b.order, a.order) })
	return all
}

// compare notes whether an answer has the entry's resource, and returns a version that it lacks.
func (e *entry) compare(resource schema.GroupResource, doc Document, answer discovery.Answer, etag string) (version string, lacks bool) {
	for _, version := range e.in(doc, resource) {
		// Kopf drops a resource that it cannot patch, as it cannot that of an earlier CRD of this name.
		if r := resource.WithVersion(version); !answer.Has(r) || e.hasCRD() && answer.Terminating(r) {
			if e.missingSince.IsZero() {
				e.missingFrom, e.missingSince = doc, time.Now()
			}
			return version, true
		}
	}
	e.etag = cmp.Or(etag, e.etag)
	if e.missingFrom == doc {
		e.missingSince = time.Time{}
	}
	return "", false
}

// beginCheck reports whether the caller must ask the server about a resource. For some time,
// other callers need not.
func (s *Resources) beginCheck(m *Missing) bool {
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
func (s *Resources) endCheck(m *Missing, versions []string, retryAfter time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[m.key]
	if e == nil {
		return
	}
	if e.order == m.order {
		s.setVersions(m.key, e, versions)
	}
	lacking := m.Selection.Resource.Version
	exists := len(versions) > 0 && (lacking == "" || slices.Contains(versions, lacking))
	if exists && slices.Equal(e.versions, versions) {
		e.nextCheck = e.nextCheck.Add(retryAfter)
	} else {
		e.nextCheck = time.Time{}
	}
}
