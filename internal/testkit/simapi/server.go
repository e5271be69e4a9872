// Package simapi is a small in-memory Kubernetes API server for tests. It serves
// discovery, lists and watches as kube-apiserver does, and records what was
// written and what was asked, for package check.
//
// A [Server] is an [http.Handler], and an [http.RoundTripper] that needs no
// socket, so it works inside a testing/synctest bubble if it is made there. Tests
// write through its methods, which panic on misuse.
//
// It encodes with apimachinery alone, and shares no code with the engine.
package simapi

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Behavior holds the ways in which a server may differ from a current, healthy
// one, which is the zero value.
type Behavior struct {
	NoStreamingLists bool // answer them with 422, as an old server does
	LegacyDiscovery  bool // have no aggregated discovery
	GoneAsStatus     bool // refuse an expired watch with HTTP 410, not an ERROR event
	MaxPage          int  // cut pages to this size, whatever limit was asked

	// OldServer is a release before 1.31. It has no streaming lists, a consistent
	// list reads storage, and only a write to a resource moves its watch cache.
	OldServer bool

	// OldEtcd is [Behavior.OldServer] for a later release, whose etcd cannot report its
	// progress. There, a list with a limit that names a version waits for the cache.
	OldEtcd bool

	// NoProgress drops the requests for etcd's progress. The cache of a quiet resource
	// is then old, and a consistent list waits for it in vain. Watches work.
	NoProgress bool

	// LeaseRenewals moves the revision every 10 s, as the server's own Lease does.
	LeaseRenewals bool

	// StuckCaches are the plurals of resources whose watch cache gets nothing from
	// storage. It catches up when its name is removed.
	StuckCaches []string

	// Token, if set, is the only bearer token accepted. Open watches outlive it.
	Token string

	// HiddenGroups are served but missing from discovery, as when it lags.
	// Discovery of BrokenGroups fails.
	HiddenGroups, BrokenGroups []string

	// MuteWatches holds changes back from watches, which still end on time. Writes
	// made under LoseChanges never reach a watch. Lists are current under both.
	MuteWatches, LoseChanges bool

	// Refuse may answer a request with an error, usually one from apimachinery's
	// api/errors. It is called with no lock held, so it may write to the server.
	Refuse func(Request) error
}

// Server is a simulated API server. It is safe for concurrent use.
type Server struct {
	mu          sync.Mutex
	behavior    Behavior
	collections map[schema.GroupResource]*collection
	revision    int64
	compacted   int64     // no list can be served from before this revision
	renewed     time.Time // when LeaseRenewals last moved the revision
	announced   int64     // of the last [Server.Bookmark]
	gaps        []int64   // the revision at which each [Server.Gap] began
	gapsEnded   int
	replayed    int64
	opened      int // watches, since the start
	uids        int
	requests    []Request
	watches     int
	expiries    map[string]int // by namespace
	changed     chan struct{}  // closed and replaced to wake the watches
}

// New returns a server with the built-in resources and no objects.
func New() *Server {
	s := &Server{
		collections: map[schema.GroupResource]*collection{},
		expiries:    map[string]int{},
		changed:     make(chan struct{}),
		renewed:     time.Now(),
	}
	for _, r := range []Resource{Namespaces, Nodes, Pods, ConfigMaps, Deployments} {
		s.Install(r)
	}
	return s
}

// Set edits the behavior.
func (s *Server) Set(edit func(*Behavior)) {
	s.lock()
	defer s.mu.Unlock()
	s.updateCaches() // before one of them gets stuck
	edit(&s.behavior)
	s.behavior.OldServer = s.behavior.OldServer || s.behavior.OldEtcd
	s.wake()
}

// Requests returns the requests so far, in order of arrival.
func (s *Server) Requests() []Request {
	s.lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// OpenWatches counts the watches being served.
func (s *Server) OpenWatches() int {
	s.lock()
	defer s.mu.Unlock()
	return s.watches
}

// Expiries counts, by namespace, the watches that were refused because their history
// was gone.
func (s *Server) Expiries() map[string]int {
	s.lock()
	defer s.mu.Unlock()
	return maps.Clone(s.expiries)
}

// Replayed counts the revisions, of any resource, that storage has read again for
// watches of resources with no watch cache.
func (s *Server) Replayed() int64 {
	s.lock()
	defer s.mu.Unlock()
	return s.replayed
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	req := parseRequest(r)
	s.lock()
	s.requests = append(s.requests, req)
	behavior := s.behavior
	s.mu.Unlock()

	if err := s.serve(w, r, req, behavior); err != nil {
		writeError(w, req, err)
	}
}

// serve returns an error only if it has written nothing.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, req Request, b Behavior) error {
	if b.Token != "" && req.Token != b.Token {
		return apierrors.NewUnauthorized("Unauthorized")
	}
	if b.Refuse != nil {
		if err := b.Refuse(req); err != nil {
			return err
		}
	}
	if r.Method != http.MethodGet {
		return apierrors.NewMethodNotSupported(req.Resource.GroupResource(), r.Method)
	}
	if req.Verb == Discover {
		return s.serveDiscovery(w, req, b)
	}
	q, err := s.newQuery(req, b)
	if err != nil {
		return err
	}
	if req.Verb == Watch {
		return s.serveWatch(r.Context(), w, q)
	}
	if req.Verb == Get {
		return s.serveObject(w, q)
	}
	return s.serveList(r.Context(), w, q)
}

// lock takes the mutex, and makes the Lease renewals that are due.
func (s *Server) lock() {
	const period = 10 * time.Second
	s.mu.Lock()
	due := time.Since(s.renewed) / period
	s.renewed = s.renewed.Add(due * period)
	if s.behavior.LeaseRenewals {
		s.revision += int64(due)
	}
}

func (s *Server) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}
