package proxy

import (
	"strings"
	"sync"
	"time"
)

const (
	// outageMemory is how long after its last failure an outage is taken to go on.
	outageMemory = 30 * time.Second

	// briefTry is the time that a request gets to show that a known outage is over.
	briefTry = time.Second

	// maxFailingPaths bounds the memory for a client that never repeats a path.
	maxFailingPaths = 1000
)

// outages knows since when requests have been failing. Clients repeat a failed request, and make
// many in a row. They all share one time for retries, so their waits do not add up. The zero value
// knows of no outage.
type outages struct {
	mu     sync.Mutex
	server failing            // any good answer ends it
	paths  map[string]failing // only a good answer for the same path does
}

type failing struct {
	since, last time.Time
	silent      bool // the last request has had a connection, and no answer
}

func (o failing) current() bool { return time.Since(o.last) < outageMemory }

func (o failing) with(failure failing) failing {
	if o.current() {
		failure.since = earlier(o.since, failure.since)
	}
	return failure
}

// failed notes a request that has been failing since a time. It returns since when it or others have.
func (s *outages) failed(path string, since time.Time, silent bool) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paths == nil || len(s.paths) >= maxFailingPaths {
		s.paths = map[string]failing{}
	}
	path = shortPath(path)
	failure := failing{since, time.Now(), silent}
	s.server, s.paths[path] = s.server.with(failure), s.paths[path].with(failure)
	return earlier(s.server.since, s.paths[path].since)
}

// answered notes a good answer.
func (s *outages) answered(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.server = failing{}
	delete(s.paths, shortPath(path))
}

// ofServer returns for how long no request has had a good answer, or zero.
func (s *outages) ofServer() (lasted time.Duration, silent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.server.current() {
		return 0, false
	}
	return time.Since(s.server.since), s.server.silent
}

// shortPath is a copy, so that it does not keep a request of any size in memory.
func shortPath(path string) string { return strings.Clone(path[:min(len(path), 256)]) }

// connectTimeout returns how long a request may now wait for a connection.
func (h *Healer) connectTimeout() time.Duration {
	lasted, _ := h.outages.ofServer()
	return max(max(h.config.RetryFor, DefaultRetryFor)-lasted, briefTry)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
