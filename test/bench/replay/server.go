// Package replay serves a made-up history of Pods, Leases, Secrets and Widgets
// over HTTP/2 and TLS, far faster than a real server can.
package replay

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/test/bench/load"
)

// Server is the handler.
type Server struct {
	// Sorted sends a streaming list in order of name, and not of change. The size of
	// a state file depends on that order.
	Sorted bool

	seed      uint64
	discovery http.Handler

	mu    sync.Mutex
	now   moment
	forms map[formKey]*form
}

// moment is the state of the history.
type moment struct {
	load.History
	changes int
	gaps    int // each takes a version, though no object changes
	passed  chan struct{}
}

func (m moment) version() int { return load.Base + m.changes + m.gaps }

// New returns a server that makes its objects from a seed. It has none until [Server.Reset].
func New(seed uint64) *Server {
	discovery := simapi.New()
	for _, in := range inputs {
		discovery.Install(in.Resource)
	}
	return &Server{seed: seed, discovery: discovery, forms: map[formKey]*form{}}
}

// Reset begins a new history of a resource, for new clients.
func (s *Server) Reset(resource string, objects int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forms[formKey{resource: resource}] == nil {
		addForms(s.forms, resource, s.seed)
	}
	s.now = moment{History: load.History{Objects: objects}, changes: objects, passed: make(chan struct{})}
}

// Listen serves a handler on loopback, and returns its certificate too.
func Listen(handler http.Handler) (_ *httptest.Server, ca []byte) {
	listener := httptest.NewUnstartedServer(handler)
	listener.EnableHTTP2 = true
	listener.StartTLS()
	return listener, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw})
}

// Advance makes changes. A gap drops the history, and no change may follow it.
func (s *Server) Advance(changes int, gap bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.now.passed)
	s.now.changes, s.now.passed = s.now.changes+changes, make(chan struct{})
	if gap {
		s.now.gaps++
	}
}

func (s *Server) moment() moment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now
}

// response is one list or watch.
type response struct {
	*Server
	*form
	history load.History
	out     *bufio.Writer
	scratch []byte
}

// formFor returns nil if the request is not for objects.
func (s *Server) formFor(r *http.Request) *form {
	accept, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	resource := path.Base(r.URL.Path)
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.forms[formKey{resource, strings.Contains(accept, "protobuf"), strings.Contains(accept, "PartialObjectMetadata")}], s.forms[formKey{resource: resource}])
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f := s.formFor(r)
	if f == nil {
		s.discovery.ServeHTTP(w, r)
		return
	}
	watching, contentType := r.URL.Query().Has("watch"), runtime.ContentTypeJSON
	if f.protobuf {
		if contentType = runtime.ContentTypeProtobuf; watching {
			contentType += ";stream=watch"
		}
	}
	w.Header().Set("Content-Type", contentType)

	// A write fails only when the client has gone, which ends the context too.
	resp := &response{Server: s, form: f, history: s.moment().History, out: bufio.NewWriterSize(w, 64<<10)}
	flush := func() { _, _ = resp.out.Flush(), http.NewResponseController(w).Flush() }
	defer flush()
	if watching {
		resp.watch(r, flush)
	} else {
		resp.list(r)
	}
}

func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.URL.Query().Get(name))
	return n
}

func (r *response) write(b []byte) { _, _ = r.out.Write(b) }

// at returns the model of a change.
func (r *response) at(change int) *model {
	models := r.models[r.history.Changed(change)]
	return &models[r.history.Object(change)%len(models)]
}

func (r *response) send(s template, change int) {
	r.scratch = s.append(r.scratch[:0], r.history.Object(change), change)
	r.write(r.scratch)
}

// list sends the last change of each object. A token counts those already sent.
func (r *response) list(req *http.Request) {
	now, from, to := r.moment(), number(req, "continue"), r.history.Objects
	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(now.version())}
	if limit := number(req, "limit"); limit > 0 && from+limit < to && req.URL.Query().Get("resourceVersion") != "0" {
		to = from + limit
		meta.Continue = strconv.Itoa(to)
	}
	first := now.changes - r.history.Objects + 1

	if !r.protobuf {
		r.write(fmt.Appendf(nil, `{"kind":"%sList","apiVersion":%q,"metadata":%s,"items":[`, r.typ.Kind, r.typ.APIVersion, testkit.Value(json.Marshal(meta))))
		for i := from; i < to; i++ {
			if i > from {
				r.write([]byte{','})
			}
			r.send(r.at(first+i).item, first+i)
		}
		r.write([]byte("]}"))
		return
	}
	field := func(b []byte, n protowire.Number, size int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, n, protowire.BytesType), uint64(size))
	}
	typ := testkit.Value((&runtime.TypeMeta{APIVersion: r.typ.APIVersion, Kind: r.typ.Kind + "List"}).Marshal())
	listMeta := append(field(nil, 1, meta.Size()), testkit.Value(meta.Marshal())...)
	size := len(listMeta)
	for i := from; i < to; i++ {
		size += protowire.SizeTag(2) + protowire.SizeBytes(len(r.at(first+i).item.bytes))
	}
	r.write(field(append(field([]byte("k8s\x00"), 1, len(typ)), typ...), 2, size))
	r.write(listMeta)
	for i := from; i < to; i++ {
		item := r.at(first + i).item
		r.write(field(r.scratch[:0], 2, len(item.bytes)))
		r.send(item, first+i)
	}
}

func (r *response) watch(req *http.Request, flush func()) {
	ctx := req.Context()
	if seconds := number(req, "timeoutSeconds"); seconds > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
		defer cancel()
	}
	now, at := r.moment(), number(req, "resourceVersion")
	if streaming := req.URL.Query().Has("sendInitialEvents"); streaming || at == 0 {
		changes := make([]int, r.history.Objects)
		for i := range changes {
			change := now.changes - r.history.Objects + 1 + i
			if r.Sorted {
				i = r.history.Object(change)
			}
			changes[i] = change
		}
		for _, change := range changes {
			r.send(r.at(change).added, change)
		}
		if at = now.version(); streaming {
			r.write(r.frame("BOOKMARK", r.encode(&metav1.PartialObjectMetadata{TypeMeta: r.typ, ObjectMeta: metav1.ObjectMeta{
				ResourceVersion: strconv.Itoa(at), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
			}})))
		}
	}
	for ; ctx.Err() == nil; now = r.moment() {
		if now.gaps > 0 && at < now.version() {
			r.write(r.frame("ERROR", r.encode(&metav1.Status{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
				Status:   metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired,
			})))
			return
		}
		for ; at < now.version() && ctx.Err() == nil; at++ {
			change := at + 1 - load.Base
			r.send(r.at(change).modified, change)
		}
		flush()
		select {
		case <-now.passed:
		case <-ctx.Done():
		}
	}
}
