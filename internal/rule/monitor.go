package rule

import (
	"maps"
	"net/http"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/support/health"
)

// A Monitor shows a rule's health and its counts, summed over all terms. It is a
// [metrics.Source], and is safe for concurrent use.
type Monitor struct {
	failures *counter // of the conditions
	cluster  *kube.Cluster
	standby  *standby // nil without an election

	mu       sync.Mutex
	working  watcher // nil between terms
	past     []steadywatch.Stats
	busy     steadywatch.BusyTime
	outcomes map[schema.GroupResource]*outcomes
}

// show replaces the watcher, and keeps the old one's counts: they may not have been scraped yet.
func (m *Monitor) show(w watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.past, m.busy = m.totals()
	m.working = w
}

// totals needs m.mu.
func (m *Monitor) totals() ([]steadywatch.Stats, steadywatch.BusyTime) {
	if m.working == nil {
		return slices.Clone(m.past), m.busy
	}
	a, b := m.busy, m.working.BusyTime()
	return AddStats(m.past, m.working.Stats()), steadywatch.BusyTime{Handler: a.Handler + b.Handler, Flush: a.Flush + b.Flush, Commit: a.Commit + b.Commit}
}

func (m *Monitor) watcher() watcher {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.working
}

// Status is empty for a standby.
func (m *Monitor) Status() []steadywatch.Status {
	if w := m.watcher(); w != nil {
		return w.Status()
	}
	return nil
}

// Stats counts as Events only those that have arrived at the destination.
func (m *Monitor) Stats() []steadywatch.Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	all, _ := m.totals()
	for i, s := range all {
		all[i].Events = maps.Clone(m.outcomesOf(s.Resource).arrived)
	}
	return all
}

// BusyTime is the sum of [steadywatch.Watcher.BusyTime].
func (m *Monitor) BusyTime() steadywatch.BusyTime {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, busy := m.totals()
	return busy
}

// Handler serves the routes of [steadywatch.Watcher.Handler]. A standby is ready
// while it could take over, and /statusz also shows the election.
func (m *Monitor) Handler() http.Handler {
	if m.standby == nil {
		return m.watcher().Handler()
	}
	routes := func() health.Routes {
		if w := m.watcher(); w != nil {
			return w.Handler().(health.Routes)
		}
		return health.Handler(m.cluster.Problems, m.standby.problems)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) { routes().ServeHTTP(w, req) })
	mux.HandleFunc("GET /statusz", func(w http.ResponseWriter, _ *http.Request) {
		health.WriteJSON(w, struct {
			Election leader.Status `json:"election"`
			health.Report
		}{m.standby.election(), routes().Report()})
	})
	return mux
}

// AddStats returns the sum for each resource, and changes neither argument.
func AddStats(a, b []steadywatch.Stats) []steadywatch.Stats {
	sum := slices.Clone(a)
	for _, s := range b {
		i := slices.IndexFunc(sum, func(t steadywatch.Stats) bool { return t.Resource == s.Resource })
		if i < 0 {
			sum = append(sum, s)
			continue
		}
		t := &sum[i]
		t.Events, t.Reconnects = addCounts(t.Events, s.Events), addCounts(t.Reconnects, s.Reconnects)
		t.Relists += s.Relists
		t.Gaps += s.Gaps
		t.Rollbacks += s.Rollbacks
		t.Audits += s.Audits
		t.AuditRepairs += s.AuditRepairs
		t.AuditFailures += s.AuditFailures
		t.Abandoned += s.Abandoned
		t.HandlerCalls += s.HandlerCalls
		t.HandlerRetries += s.HandlerRetries
		t.HandlerTime += s.HandlerTime
	}
	return sum
}

func addCounts[K comparable](all ...map[K]uint64) map[K]uint64 {
	sum := map[K]uint64{}
	for _, counts := range all {
		for key, n := range counts {
			sum[key] += n
		}
	}
	return sum
}
