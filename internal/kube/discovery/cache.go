package discovery

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// fresh is how long the result of a round is reused.
const fresh = 500 * time.Millisecond

// plainFor is how long aggregated discovery is avoided after it has failed. The
// plain kind costs a request for each group, so it is used only briefly.
const plainFor = time.Minute

// changeLasts is for how long after a sign of change a group is read in each round, and
// a resource is probed before the others.
const changeLasts = 5 * time.Second

var core = schema.GroupVersion{Version: "v1"}

// Cache reads what the server serves, for all [Finder]s.
type Cache struct {
	client  *api.Client
	timeout time.Duration
	spawn   func(func(context.Context))
	close   func()

	mu          sync.Mutex
	round       *round // the last that began
	ended       *round // the last that ended
	index       index
	etag        string
	plainUntil  time.Time // see plainFor
	stalls      int
	fetched     map[schema.GroupVersion]fetched // one by one, where the index has no resources
	changed     map[string]time.Time            // by group; see changeLasts
	waiting     *waiting                        // nil while no resource is waited for
	crdsRefused bool
}

type fetched struct {
	resources []served
	at        time.Time // of the last success
	tried     time.Time
	done      chan struct{} // nil unless a request is in progress
}

// round is one read of /apis, and of the group versions whose resources it does not
// give. A full round reads all of these, and any other round only a few.
type round struct {
	full     bool
	done     chan struct{}
	requests int
	ended    time.Time
	err      error
}

// NewCache returns a Cache whose requests each have a timeout. It must be
// closed.
func NewCache(ctx context.Context, client *api.Client, timeout time.Duration) *Cache {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	return &Cache{
		client: client, timeout: timeout,
		spawn:   func(f func(context.Context)) { wg.Go(func() { f(ctx) }) },
		close:   func() { cancel(); wg.Wait() },
		fetched: map[schema.GroupVersion]fetched{},
		changed: map[string]time.Time{},
	}
}

// Close ends the requests in progress.
func (d *Cache) Close() { d.close() }

// catalog returns all that is known, in the server's order of preference.
func (d *Cache) catalog() []served {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := slices.Clone(d.fetched[core].resources)
	for _, gv := range d.index.order {
		resources, ok := d.index.resources[gv]
		if !ok {
			resources = d.fetched[gv].resources
		}
		all = append(all, resources...)
	}
	return all
}

// refresh starts a round, unless one is in progress or has just ended.
func (d *Cache) refresh(full bool) *round {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.round; r != nil && (r.full || !full) && (r.ended.IsZero() || time.Since(r.ended) < fresh) {
		return r
	}
	r := &round{full: full, done: make(chan struct{})}
	d.round = r
	d.spawn(func(ctx context.Context) {
		groups, err := d.read(ctx, full)
		d.mu.Lock()
		defer d.mu.Unlock()
		r.requests, r.ended, r.err, d.ended = 1+groups, time.Now(), err, r
		close(r.done)
	})
	return r
}

// lastRound returns the last round that has ended, or nil.
func (d *Cache) lastRound() *round {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ended
}

// read also returns for how many group versions it has asked.
func (d *Cache) read(ctx context.Context, full bool) (groups int, _ error) {
	began := time.Now()
	x, err := d.readIndex(ctx)
	if err != nil {
		return 0, err
	}
	var awaited []<-chan struct{}
	due := d.due(x, full)
	for _, gv := range due {
		// What aggregated discovery calls stale is likely broken: do not wait. See
		// https://github.com/kubernetes/api/blob/v0.34.0/apidiscovery/v2/types.go#L129
		if done := d.fetch(gv); !x.aggregated || gv == core {
			awaited = append(awaited, done)
		}
	}
	// One group that hangs must not delay the rest.
	limit := time.NewTimer(max(time.Second, 3*time.Since(began)))
	defer limit.Stop()
	for _, done := range awaited {
		select {
		case <-done:
		case <-limit.C:
			return len(due), nil
		}
	}
	return len(due), nil
}

// due returns the group versions that a round must read. If the round is not full, it reads only
// those that may get a resource that is waited for: the new and the changed ones, or else one in turn.
func (d *Cache) due(x index, full bool) (due []schema.GroupVersion) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.changed, func(_ string, at time.Time) bool { return time.Since(at) > changeLasts })
	var candidates []schema.GroupVersion
	for _, gv := range append([]schema.GroupVersion{core}, x.order...) {
		_, inIndex := x.resources[gv]
		_, changed := d.changed[gv.Group]
		switch last := d.fetched[gv]; {
		case inIndex:
		case builtinGroup(gv.Group) && !last.at.IsZero() && (!full || time.Since(last.at) < time.Minute):
		case full, changed:
			due = append(due, gv)
		case last.done != nil, !d.waiting.mayBeIn(gv.Group):
		case last.tried.IsZero():
			due = append(due, gv)
		default:
			candidates = append(candidates, gv)
		}
	}
	if len(due) > 0 || len(candidates) == 0 {
		return due
	}
	return append(due, slices.MinFunc(candidates, func(a, b schema.GroupVersion) int { return d.fetched[a].tried.Compare(d.fetched[b].tried) }))
}

func (d *Cache) readIndex(ctx context.Context) (index, error) {
	d.mu.Lock()
	request := api.Request{Path: "/apis", Accept: aggregatedMedia, ETag: d.etag}
	plain := time.Now().Before(d.plainUntil)
	if plain {
		request.Accept, request.ETag = api.JSON.List, ""
	}
	timeout := d.timeout << min(d.stalls, 3)
	d.mu.Unlock()

	var document rootDocument
	etag, err := d.get(ctx, request, timeout, &document)
	if unmodified := etag != "" && etag == request.ETag; err == nil && document.Kind == "" && !unmodified {
		err = api.Errorf(api.Malformed, "the answer to /apis is no discovery document")
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	switch cause := api.CauseOf(err); {
	case err == nil:
		if d.stalls = 0; document.Kind != "" {
			d.index, d.etag = document.index(), etag
		}
	case cause == api.Unreachable, cause == api.Unauthorized, cause == api.Throttled:
		// The other kind would fail too.
	case plain:
		d.plainUntil = time.Time{}
	default:
		d.plainUntil = time.Now().Add(plainFor)
	}
	if api.CauseOf(err) == api.Stalled {
		d.stalls++
	}
	return d.index, err
}

// fetch reads one group version in the background. A failure leaves what was
// known of it.
func (d *Cache) fetch(gv schema.GroupVersion) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	entry := d.fetched[gv]
	if entry.done != nil {
		return entry.done
	}
	done := make(chan struct{})
	entry.tried, entry.done = time.Now(), done
	d.fetched[gv] = entry
	d.spawn(func(ctx context.Context) {
		defer close(done)
		resources, err := d.readGroupVersion(ctx, gv)
		d.mu.Lock()
		defer d.mu.Unlock()
		if entry.done = nil; err == nil {
			entry.resources, entry.at = resources, time.Now()
		}
		d.fetched[gv] = entry
	})
	return done
}

func (d *Cache) readGroupVersion(ctx context.Context, gv schema.GroupVersion) ([]served, error) {
	var list metav1.APIResourceList
	_, err := d.get(ctx, api.Request{Path: api.GroupVersionPath(gv), Accept: api.JSON.List}, d.timeout, &list)
	return servedAt(gv, list.APIResources), err
}

// get decodes a JSON document, and leaves it alone if it has not been modified.
func (d *Cache) get(ctx context.Context, r api.Request, timeout time.Duration, document any) (etag string, _ error) {
	var body []byte
	var unmodified bool
	err := d.client.Get(ctx, r, timeout, func(resp *api.Response) (err error) {
		etag, unmodified = resp.Header.Get("ETag"), resp.Code == http.StatusNotModified
		if body, err = io.ReadAll(io.LimitReader(resp.Body, wire.MaxFrame+1)); len(body) > wire.MaxFrame {
			return fmt.Errorf("the answer to %s: %w", r.Path, wire.ErrTooLarge)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	if unmodified {
		return r.ETag, nil
	}
	if json.Unmarshal(body, document, lenient) != nil {
		return "", api.Errorf(api.Malformed, "the answer to %s is not the JSON that was asked for", r.Path)
	}
	return etag, nil
}
