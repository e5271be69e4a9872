package steadywatchtest

import (
	"path"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// Server is a fake API server. It is safe for concurrent use, so a handler may call Put
// and Delete. A misuse ends the test with [testing.TB.Fatalf].
type Server struct {
	tb    testing.TB
	api   *simapi.Server
	inGap atomic.Bool

	mu     sync.Mutex
	served map[schema.GroupKind]simapi.Resource
}

// NewServer returns a server with the namespace "default", and every built-in kind at its
// newest stable version. It starts no goroutine, and needs no Close.
func NewServer(tb testing.TB) *Server {
	tb.Helper()
	s := &Server{tb: tb, api: simapi.New(), served: map[schema.GroupKind]simapi.Resource{}}
	for _, r := range builtIn() {
		s.serve(r)
	}
	s.createNamespace(corev1.NamespaceDefault)
	return s
}

// Config returns a new config that reaches the server, in memory.
func (s *Server) Config() *rest.Config { return s.api.Config() }

// Put creates or replaces each object. One that is equal to the stored one is no change.
//
// An object is anything whose JSON is a Kubernetes object: a type from k8s.io/api, an
// Unstructured, a json.RawMessage or your own struct, or a pointer to one. A type from
// k8s.io/api needs no apiVersion and kind, nor does a struct that has the name of a kind
// given to [Server.Install].
//
// Put does not change or keep its arguments. The stored copy gets a new resourceVersion,
// and a UID and a time of creation unless it has them. Another UID than the stored one
// deletes the old object first. A missing namespace is created.
func (s *Server) Put(objects ...any) {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range objects {
		r, u, err := s.identify(o)
		if err == nil {
			err = normalize(r, u)
		}
		if err != nil {
			s.tb.Fatalf("steadywatchtest: Put %T: %v", o, err)
		}
		if !r.ClusterScoped {
			s.createNamespace(u.GetNamespace())
		}
		s.api.Replace(r, u)
	}
}

func (s *Server) createNamespace(name string) {
	if !s.api.Has(simapi.Namespaces, name) {
		s.api.Put(simapi.Namespaces, name, `{"metadata":{"labels":{"`+corev1.LabelMetadataName+`":"`+name+`"}}}`)
	}
}

// Delete deletes each object, which must exist. It takes what [Server.Put] takes, and
// reads only the kind, namespace and name. A Namespace is emptied first.
func (s *Server) Delete(objects ...any) {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range objects {
		r, u, err := s.identify(o)
		if err != nil {
			s.tb.Fatalf("steadywatchtest: Delete %T: %v", o, err)
		}
		if r.GVK() == simapi.Namespaces.GVK() {
			s.api.Empty(u.GetName())
		}
		if key := path.Join(u.GetNamespace(), u.GetName()); !s.api.Delete(r, key) {
			s.tb.Fatalf("steadywatchtest: Delete %T: there is no %s %q", o, r.Kind, key)
		}
	}
}

// Gap calls change, and loses the history of the changes that it makes. Each Watcher
// lists again, and delivers only the net difference, marked Inferred.
//
// A Watcher that has no open watch, as when it is stopped, also loses the earlier changes
// that it has not read. To avoid that, call [Server.Wait] first.
//
// A Watcher pauses ever longer between gaps that follow each other, for 10 s and more after
// the eighth. Make so many inside a synctest bubble.
func (s *Server) Gap(change func()) {
	s.tb.Helper()
	if change == nil {
		s.tb.Fatalf("steadywatchtest: Gap: the function is nil")
	}
	if s.inGap.Swap(true) {
		s.tb.Fatalf("steadywatchtest: Gap: another Gap has not ended")
	}
	defer s.inGap.Store(false)
	s.api.Gap(change)
}
