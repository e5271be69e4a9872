package clients

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	maxSilence = 6 * time.Second

	// limit is how long a client has after a fault. It leaves room for the 45 s
	// that client-go takes to find a dead connection.
	limit = time.Minute
)

// A column is a client, alone or behind steadywatch.
type column struct {
	program peers.Program
	healed  bool
}

func (c column) String() string {
	if c.healed {
		return c.program.Name + " healed"
	}
	return c.program.Name + " alone"
}

// A scene is one client under one fault.
type scene struct {
	column
	t         *testing.T
	namespace string
	writer    *rig.Writer
	proxy     *rig.Proxy
	config    *rest.Config // a play may change its credentials before the launch
	client    peers.Process

	missed bool // the client never made the request that the fault was waiting for
}

func newScene(t *testing.T, fault rig.Fault, c column) *scene {
	t.Helper()
	target, upstream := rig.NewTarget(t, plane, rig.ConfigMaps), plane.Config()
	if fault.PageSize > 0 {
		next, err := rest.TransportFor(rest.AnonymousClientConfig(upstream))
		rig.Must(t, err)
		upstream = &rest.Config{Host: upstream.Host, BearerToken: upstream.BearerToken, Transport: paging{next, fault.PageSize}}
	}
	s := &scene{column: c, t: t, namespace: target.Namespace, writer: rig.NewWriter(plane, target)}
	s.proxy = rig.NewProxy(t, upstream, faults.Options{HTTP1: fault.HTTP1, ForwardAuthorization: true})
	s.config = s.proxy.Config()
	rig.Must(t, s.writer.Seed(t.Context()))
	return s
}

// paging gives short pages to whoever accepts pages. It drops the version, since
// the watch cache would answer an informer's first list whole, and the informer
// would never ask for pages again.
type paging struct {
	next http.RoundTripper
	size int
}

func (p paging) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if query := r.URL.Query(); query.Has("limit") && query.Get("limit") != "1" && !query.Has("watch") {
		query.Set("limit", strconv.Itoa(p.size))
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
		r.URL.RawQuery = query.Encode()
	}
	return p.next.RoundTrip(r)
}

func (s *scene) launch() {
	kubeconfig := filepath.Join(s.t.TempDir(), "kubeconfig")
	rig.Must(s.t, controlplane.WriteKubeconfig(kubeconfig, s.config))
	argv := s.program.Command(s.namespace)
	if s.healed {
		argv = s.program.Healed(s.namespace, binary, maxSilence)
	}
	s.client = peers.Start(s.t, kubeconfig, argv)
}

// start launches the client and sees one change arrive, so that it is sure to be
// on the watch that a fault is meant for.
func (s *scene) start() {
	s.launch()
	rig.Must(s.t, s.await(s.t.Context(), s.right))
	rig.Must(s.t, s.writer.Modify(s.t.Context(), "changing", 0))
	rig.Must(s.t, s.await(s.t.Context(), s.right))
}

// round creates, modifies, deletes, and deletes and recreates.
func (s *scene) round() { rig.Must(s.t, s.writer.Round(s.t.Context())) }

func (s *scene) written() peers.State {
	state := peers.State{}
	for _, change := range s.writer.Written() {
		state[change.Name] = peers.Object{UID: change.UID, ResourceVersion: change.ResourceVersion}
		if change.Type == check.Deleted {
			delete(state, change.Name)
		}
	}
	return state
}

func (s *scene) right() bool { return maps.Equal(s.client.State(), s.written()) }

// await waits for something that a client which has ended cannot bring about.
func (s *scene) await(ctx context.Context, holds func() bool) error {
	var ended error
	err := rig.Poll(ctx, func() error {
		status, exited := s.client.Exited()
		switch {
		case holds():
		case exited:
			ended = fmt.Errorf("the client exited with status %d", status)
		default:
			return errors.New("the client has not got there")
		}
		return nil
	})
	return errors.Join(err, ended)
}

// meet waits for the client to meet the fault. One that is alone may not get so
// far, but then an earlier step of the fault must have hit it.
func (s *scene) meet(met func() bool) {
	err := s.await(s.t.Context(), met)
	hit := func(r faults.Request) bool { return len(r.Faults) > 0 || r.EndedBy == faults.ByFault }
	if s.missed = err != nil; s.missed && (s.healed || !s.saw(hit)()) {
		s.t.Fatalf("the fault has not fired: %v", err)
	}
}

func (s *scene) saw(match func(faults.Request) bool) func() bool {
	return func() bool { return slices.ContainsFunc(s.proxy.Requests(), match) }
}

func fired(in *faults.Injection, times int) func() bool {
	return func() bool { return in.Fired() >= times }
}

const (
	right = "right"
	stale = "stale" // it still runs, with the wrong state
)

// verdict says how the client has come out of a fault that is over. It must
// catch up, and then follow one more round, within the time. It may be called
// from any goroutine.
func (s *scene) verdict(within time.Duration) string {
	ctx, cancel := context.WithTimeout(s.t.Context(), within)
	defer cancel()
	err := s.await(ctx, s.right)
	if err == nil {
		if err := s.writer.Round(s.t.Context()); err != nil {
			s.t.Error(err)
		}
		err = s.await(ctx, s.right)
	}
	if status, exited := s.client.Exited(); exited {
		return fmt.Sprint("exit ", status)
	}
	if err != nil {
		return stale
	}
	return right
}

// judge returns the table's cell, which behind steadywatch must be right.
func (s *scene) judge() string {
	began := time.Now()
	verdict := s.verdict(limit)
	s.t.Logf("%v: %s after %v", s.column, verdict, time.Since(began).Round(100*time.Millisecond))
	switch {
	case verdict == right:
	case s.healed:
		s.t.Errorf("%v has\n%v, want\n%v", s.column, s.client.State(), s.written())
	default:
		s.t.Logf("%v logged:\n%s", s.column, s.client.Stderr)
	}
	if s.missed {
		verdict += " †"
	}
	return verdict
}
