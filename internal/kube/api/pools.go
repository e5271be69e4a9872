package api

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// poolSize is how many requests a pool takes. The server allows 100 on one HTTP/2
// connection, and the rest is left for requests that ask for this very connection. See
// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/server/secure_serving.go#L200
const poolSize = 90

// spareRetired is how many more retired pools may be open than all requests would fill.
const spareRetired = 2

// quickRetirements is how many pools the failures of one cause may retire in a short
// time. After that, they may retire one in each maxSilence.
const quickRetirements = 8

// maxEndedEarly bounds how many watches a pool remembers.
const maxEndedEarly = 1 << 12

// pools chooses the pool for each request.
//
// A failure retires a pool: it gets no more requests, so that a retry may reach another
// backend of a balancer, and it is closed when its last request ends. A watch lasts for
// minutes, so a failure that goes on would leave many retired pools open, each with a few
// healthy watches. So when there are too many, healthy watches are put on those.
type pools struct {
	create     func(kind poolKind, buffer int) (*pool, error)
	maxSilence time.Duration

	// dialing is [pool.dialing] for all pools that have had no connection yet.
	dialing chan struct{}

	mu          sync.Mutex
	open        []*pool // the oldest first
	retirements map[Cause]*rate.Limiter
}

// usage is the part of a pool that belongs to its [pools], and is guarded by their lock.
type usage struct {
	owner    *pools
	requests int

	retired    bool
	obsolete   bool            // retired, and not even for a healthy watch
	stalled    bool            // a request has stalled or found no server, and there has been no answer since
	endedEarly map[string]bool // the watches that have done so since it was retired
}

// route is what decides on a request's pool.
type route struct {
	poolKind
	pinned *pool
	write  bool // the server must not act on it twice

	// These are set for a watch with a timeout.
	watch   string
	timeout time.Duration
}

func routeOf(r Request) route {
	to := route{poolKind: poolKind{http1: r.HTTP1}, pinned: r.Connection.pool}
	if seconds, _ := strconv.Atoi(r.Query.Get("timeoutSeconds")); seconds > 0 && !r.Lists() {
		to.watch = r.Path + " " + r.Query.Get("labelSelector") + " " + r.Query.Get("fieldSelector")
		to.timeout = time.Duration(seconds) * time.Second
	}
	return to
}

// acquire returns a pool, which the caller must release.
func (s *pools) acquire(to route) (p *pool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retireSilent()
	if p = s.choose(to); p == nil {
		buffer := streamBuffer
		if slices.ContainsFunc(s.open, func(p *pool) bool { return !p.retired && p.requests >= poolSize }) {
			buffer = crowdedStreamBuffer
		}
		if p, err = s.create(to.poolKind, buffer); err != nil {
			return nil, err
		}
		p.owner, s.open = s, append(s.open, p)
	}
	p.requests++
	return p, nil
}

// retireSilent keeps new requests from a connection on which the old ones are still waiting.
func (s *pools) retireSilent() {
	for _, p := range s.open {
		p.retired = p.retired || p.connected.Load() && !p.unshared.Load() && p.missedPing()
	}
	s.closeUnused()
}

// choose returns nil if a new pool is needed.
func (s *pools) choose(to route) *pool {
	var current, fullestRetired *pool
	var requests, retired int
	for _, p := range s.open {
		if p == to.pinned && !p.obsolete { // Its certificate may be revoked.
			return p
		}
		if requests += p.requests; p.retired {
			retired++
		}
		switch {
		case p.poolKind != to.poolKind, p.requests >= poolSize && !p.unshared.Load():
		case !p.retired && current == nil:
			current = p
		case !p.retired, p.obsolete, p.stalled, to.watch == "", p.endedEarly[to.watch]:
		case fullestRetired == nil || p.requests > fullestRetired.requests:
			fullestRetired = p // The others then become empty.
		}
	}
	if fullestRetired != nil && retired > requests/poolSize+spareRetired {
		return fullestRetired
	}
	return current
}

func (p *pool) release() {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	p.requests--
	p.owner.closeUnused()
}

func (s *pools) closeUnused() {
	s.open = slices.DeleteFunc(s.open, func(p *pool) bool {
		unused := p.retired && p.requests == 0
		if unused {
			p.close()
		}
		return unused
	})
}

// retireAll retires the pools that are at least minAge old.
func (s *pools) retireAll(minAge time.Duration, obsolete bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.open {
		if time.Since(p.created) >= minAge {
			p.retired, p.obsolete = true, p.obsolete || obsolete
		}
	}
	s.closeUnused()
}

// minPoolAge is the age below which a failure does not retire a pool: many streams that
// fail together must not each cause a handshake.
const minPoolAge = time.Second

// failed retires the pool, unless that would cause too many handshakes.
func (p *pool) failed(cause Cause) {
	s := p.owner
	s.mu.Lock()
	defer s.mu.Unlock()
	minAge := minPoolAge
	if cause == NotFound || cause == ServerError {
		minAge = s.maxSilence / 6 // The server may be overloaded.
	}
	p.stalled = p.stalled || cause == Stalled || cause == Unreachable
	switch {
	case cause == Stalled: // It takes seconds, so it limits itself.
	case p.retired, time.Since(p.created) < minAge:
		return
	case cause == Unreachable: // The next request must dial in any case.
	case !s.limiter(cause).Allow():
		return
	}
	p.retired = true
	s.closeUnused()
}

// limiter is one for each cause, so that a failure that goes on does not delay the
// answer to another.
func (s *pools) limiter(cause Cause) *rate.Limiter {
	if s.retirements[cause] == nil {
		s.retirements[cause] = rate.NewLimiter(rate.Every(s.maxSilence), quickRetirements)
	}
	return s.retirements[cause]
}

// answered notes that the server behind the pool works.
func (p *pool) answered() {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	p.stalled = false
}

// watchFailed keeps a watch away from a retired pool, which may take healthy ones.
func (p *pool) watchFailed(watch string) {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	if p.retired && watch != "" {
		if p.endedEarly == nil || len(p.endedEarly) >= maxEndedEarly {
			p.endedEarly = map[string]bool{}
		}
		p.endedEarly[watch] = true
	}
}
