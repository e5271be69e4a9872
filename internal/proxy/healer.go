package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
	"github.com/steadywatch/steadywatch/internal/proxy/abandon"
	"github.com/steadywatch/steadywatch/internal/proxy/limit"
	"github.com/steadywatch/steadywatch/internal/proxy/shown"
	"github.com/steadywatch/steadywatch/internal/proxy/standby"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// The defaults and limits that the library and the command share.
const (
	DefaultAbandonAfter = 90 * time.Second
	LeastAbandonAfter   = time.Second
	DefaultRetryFor     = 15 * time.Second
	LeastRetryFor       = time.Second
)

// Config describes a [Healer]. Every field must be set.
type Config struct {
	Cluster *kube.Cluster

	MaxMemory    int64 // for the bodies that clients have seen; zero heals no history
	Expect       []discovery.Query
	AbandonAfter time.Duration
	RetryFor     time.Duration // how long lists and discovery are retried

	MaxSilence, AuditEvery time.Duration
	MaxSilenceSet          bool // see [stream.Config]
	Logger                 *slog.Logger
}

// Healer serves a client's requests from one server.
type Healer struct {
	config    Config
	client    *api.Client
	discovery *discovery.Cache
	monitor   *monitor.Monitor
	release   func() // of the three above
	forwarder http.Handler
	limiter   *limit.Limiter // or nil
	snapshots snapshotStore
	outages   outages
	origins   origins
	shown     shown.Resources
	crdLists  crdLists
	counters  stream.CounterTable
	watchable sync.Map // the resources of which the server has accepted a probe

	isOwnToken func(string) bool // nil unless tokens are passed on

	detector      *abandon.Detector
	election      *standby.Election
	unprotected   *unprotected
	firstSearches []chan struct{} // each is closed once an expected resource has been searched for

	memoryWarnings, typeWarnings rate.Sometimes

	ctx   context.Context //nolint:containedctx // Close ends it.
	close context.CancelCauseFunc

	mu        sync.Mutex
	tasks     sync.WaitGroup // added to under mu
	active    map[*activity]struct{}
	manyConns bool // since active was last empty
}

// maxCounted limits the resources that are counted by name, since a client can ask
// for any.
const maxCounted = 500

var errClosed = errors.New("the healer is closed")

// New reads the files that the upstream's configuration names, and does not
// contact the server. The Healer must be closed.
func New(config Config) (*Healer, error) {
	conn, release, err := config.Cluster.Connect()
	if err != nil {
		return nil, err
	}
	h := &Healer{
		config: config, client: conn.Client, discovery: conn.Discovery, monitor: conn.Monitor, release: release,
		snapshots: snapshotStore{limit: config.MaxMemory, room: unmeasured, open: map[*openWatch]struct{}{}}, active: map[*activity]struct{}{},
		counters:       stream.CounterTable{Limit: maxCounted},
		memoryWarnings: rate.Sometimes{Interval: 10 * time.Minute}, typeWarnings: rate.Sometimes{Interval: 10 * time.Minute},
	}
	h.ctx, h.close = context.WithCancelCause(context.Background())
	h.forwarder = newForwarder(notingTransport{h, limitedTransport{h}}, config.Logger)
	h.unprotected = newUnprotected(&config)
	h.startDetector()
	h.tasks.Go(func() {
		for backoff.Sleep(h.ctx, snapshotTTL/60) == nil {
			h.snapshots.expire(time.Now())
		}
	})
	return h, nil
}

// Close ends all lists and watches, and waits for them. One that is writing to a
// client that does not read ends only when its connection is closed.
func (h *Healer) Close() {
	h.mu.Lock()
	h.close(errClosed)
	h.mu.Unlock()
	h.tasks.Wait()
	h.snapshots.expire(time.Now().Add(snapshotTTL))
	h.release()
}

// ServeHTTP uses the upstream's credentials for whoever asks: put authentication in front of it,
// or call [Healer.PassOnTokens].
func (h *Healer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.noteRequest()
	if err := h.checkAllowed(r); err != nil {
		writeStatus(w, http.StatusForbidden, err)
		return
	}
	c := parse(r, r.URL.Path)
	h.identify(&c, r)
	h.serveWithinLimit(h.observeToken(w, r), r, c)
}

func (h *Healer) serve(w http.ResponseWriter, r *http.Request, c clientRequest) {
	if c.verb == other {
		h.passOn(w, r)
		return
	}
	if !h.begin() {
		writeStatus(w, http.StatusServiceUnavailable, errClosed)
		return
	}
	defer h.tasks.Done()
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(h.ctx, func() { cancel(errClosed) })()
	r = r.WithContext(api.WithHeader(ctx, otherHeaders(r.Header)))

	if c.verb == discoverRoot || c.verb == discoverGroup {
		h.serveDiscovery(w, r, c)
		return
	}
	if c.verb != watch {
		h.serveTrackedList(w, r, c)
		return
	}
	w, ended := h.trackWatch(w, &c)
	defer ended()
	if h.knownOrigin(c.selection.Resource.GroupVersionResource) == aggregatedLists {
		h.forwardWatch(w, r, &c, noWatchVerb)
	} else if !c.supported || !h.serveWatch(w, r, c) {
		h.forwardWatch(w, r, &c, whyUnhealed(r, &c))
	}
}

func (h *Healer) begin() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return false
	}
	h.tasks.Add(1)
	return true
}

func (h *Healer) streamConfig(s api.Selection) stream.Config {
	return stream.Config{
		Client: h.client, Monitor: h.monitor, Labels: s.Labels, Fields: s.Fields, Media: []api.Media{s.Media}, Extra: s.Extra,
		// The client chose the version, so the resource is there or nowhere.
		Relocate:   func(_ context.Context, r api.Resource) (api.Resource, error) { return r, nil },
		MaxSilence: h.config.MaxSilence, MaxSilenceSet: h.config.MaxSilenceSet, AuditEvery: h.config.AuditEvery, Logger: h.config.Logger,
	}
}

// Counters returns the counts of each resource.
func (h *Healer) Counters() *stream.CounterTable { return &h.counters }

// Upstream returns the configuration that the Healer was made with.
func (h *Healer) Upstream() *rest.Config { return h.config.Cluster.Config }

// Cluster returns the cluster that the Healer was made with.
func (h *Healer) Cluster() *kube.Cluster { return h.config.Cluster }

// resourceOf is the resource that a request is counted under.
func resourceOf(c *clientRequest) schema.GroupResource { return c.selection.Resource.GroupResource() }
