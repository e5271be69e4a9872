package monitor

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Monitor runs goroutines only while it is reading. It must be closed.
type Monitor struct {
	client     *api.Client
	maxSilence time.Duration

	ctx    context.Context //nolint:containedctx // Close ends it.
	cancel context.CancelFunc
	checks sync.WaitGroup // added to under mu

	mu        sync.Mutex
	resources map[resourceKey]*resource
	targets   map[targetKey]*target
	members   int
	quiet     int // members that share the budget and have no events
	short     int // those of them that use short watches

	limiter     *rate.Limiter // of version reads
	nextCheck   *time.Timer
	etcdChecked time.Time

	answered   time.Time // when a read last had an answer
	nextFrozen *time.Timer
	frozenSet  bool // nextFrozen is set, or its check is running

	restoreSeen   time.Time
	waitingAudits map[*Member]context.CancelFunc // each starts its audit
}

// resourceKey tells apart what may be stored apart. A gateway may route by what a proxy's
// client adds to its requests.
type resourceKey struct {
	schema.GroupResource
	extra string
}

// resource is what is known of how the server serves one resource.
type resource struct {
	key   resourceKey
	users int // members and targets

	form        form      // the cheapest version read that works
	formExpires time.Time // when cheaper ones are tried again
	cache       cacheKind
	quick       bool // a version read has been answered without waiting for the cache
	bookmarks   bool // one has come
	etcdChecked time.Time

	// restored is what two checks in a row have found, since a watch last failed; see [check.checkEtcd].
	restored *api.Error

	// fault is what the last check has found in the watch cache. A new member begins with it,
	// since a proxy's client has a new one for each of its watches.
	fault *api.Error
}

// New returns a Monitor that finds a frozen server within maxSilence.
func New(client *api.Client, maxSilence time.Duration) *Monitor {
	m := &Monitor{
		client: client, maxSilence: maxSilence,
		resources: map[resourceKey]*resource{}, targets: map[targetKey]*target{},
		limiter: rate.NewLimiter(rate.Inf, readBurst), waitingAudits: map[*Member]context.CancelFunc{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.nextCheck, m.nextFrozen = m.newTimer(m.schedule), m.newTimer(m.checkFrozen)
	return m
}

// newTimer returns a stopped timer that calls f under mu, until the Monitor is closed.
func (m *Monitor) newTimer(f func()) *time.Timer {
	timer := time.AfterFunc(time.Hour, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.ctx.Err() == nil {
			f()
		}
	})
	timer.Stop()
	return timer
}

// Close ends the reads, and waits for them. All members must have left.
func (m *Monitor) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.checks.Wait()
	m.nextCheck.Stop()
	m.nextFrozen.Stop()
}

func (m *Monitor) release(r *resource) {
	if r.users--; r.users == 0 {
		delete(m.resources, r.key)
	}
}
