package monitor

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// targetKey names one watch cache: a resource on the API server behind a connection.
type targetKey struct {
	resource   *resource
	connection api.Connection
}

// target is what one version read is about.
type target struct {
	targetKey
	members map[*Member]struct{}

	due        time.Time // of the routine check
	asked      bool      // a member wants one sooner
	notBefore  time.Time // after a failure
	retryAfter time.Time // the part of that which the server has asked for
	checked    time.Time // when the last check began
	running    int
	failures   int  // in a row
	etcdDue    bool // a check has shown that etcd was restored
	restored   bool // the last check of this one did
}

const (
	// leastPeriod lets a read come between the start of a watch and its first bookmark.
	leastPeriod = 45 * time.Second

	// readBurst is two because routine reads leave one for a read that is asked for.
	readBurst = 2

	// shortWatchCost is how many short watches of one stream can begin in a minute.
	shortWatchCost = 3
)

// period is the time between the routine checks of a target.
func (m *Monitor) period() time.Duration { return max(m.maxSilence*3/2, leastPeriod) }

// target finds or adds a target. One without members stays until it is due, since a proxy's
// client may come back.
func (m *Monitor) target(key targetKey) *target {
	if t := m.targets[key]; t != nil {
		return t
	}
	// The first reads of many targets begin early, so that the last is not late.
	first := max(m.period()-m.readTime(len(m.targets)), leasePeriod)
	t := &target{targetKey: key, members: map[*Member]struct{}{}, due: time.Now().Add(first)}
	for _, old := range m.targets {
		if old.resource == key.resource && len(old.members) == 0 {
			// Watches that move from one connection to the next keep their schedule.
			t.due, t.notBefore, t.retryAfter, t.failures = old.due, old.notBefore, old.retryAfter, old.failures
			m.drop(old)
			break
		}
	}
	m.targets[key] = t
	key.resource.users++
	m.divideBudget()
	return t
}

func (m *Monitor) drop(t *target) {
	delete(m.targets, t.targetKey)
	m.release(t.resource)
	m.divideBudget()
}

// divideBudget gives short watches what they need, and version reads up to four fifths of the rest.
func (m *Monitor) divideBudget() {
	budget := m.client.Budget()
	left := api.BudgetRequests - shortWatchCost*min(m.short, FewStreams)
	most := left - left/5
	m.limiter.SetLimit(rate.Limit(float64(most-1) / budget.Period().Seconds()))

	// A minute can hold two reads of each target and two of etcd. It can hold three for a frozen
	// server, which streams with short watches do not need.
	needed := 0
	if len(m.targets) > 0 {
		needed = 2*len(m.targets) + 2 + 3*count(m.short < m.members)
	}
	budget.Reserve(api.BudgetRequests - left + min(needed, most))
}

// countRead takes one version read out of the budget.
func (m *Monitor) countRead() {
	if !m.urgent() {
		m.limiter.Reserve()
	}
}

// readTime is how long the budget needs for so many version reads.
func (m *Monitor) readTime(reads int) time.Duration {
	return time.Duration(float64(reads) / float64(m.limiter.Limit()) * float64(time.Second))
}

// next returns when t should be checked, and how many reads the limiter must have then.
func (t *target) next() (at time.Time, reads float64) {
	if t.asked && len(t.members) > 0 {
		// It goes before the targets that were checked later, and so starves none.
		return backoff.Later(t.checked, t.notBefore), 1
	}
	return backoff.Later(t.due, t.notBefore), readBurst
}

// schedule starts the checks that are due, and sets the timer for the next.
func (m *Monitor) schedule() {
	for {
		now := time.Now()
		t := m.earliest(now)
		if t == nil {
			return
		}
		at, reads := t.next()
		refill := time.Duration((reads - m.limiter.TokensAt(now)) / float64(m.limiter.Limit()) * float64(time.Second))
		if t.asked && m.urgent() {
			refill = 0
		}
		if wait := max(at.Sub(now), refill); wait > 0 {
			m.nextCheck.Reset(wait)
			return
		}
		c := m.begin(t)
		m.checks.Go(func() { c.run(m.ctx) })
	}
}

// earliest returns the target that is next, and drops those that nobody needs.
func (m *Monitor) earliest(now time.Time) (first *target) {
	var firstAt time.Time
	for _, t := range m.targets {
		switch at, _ := t.next(); {
		case t.running > 0:
		case len(t.members) == 0 && !at.After(now):
			m.drop(t)
		case first == nil || at.Before(firstAt):
			first, firstAt = t, at
		}
	}
	return first
}

// etcdTurn reports whether a check of t should read etcd too. The resources take turns,
// since most of them share one etcd. Where reads are scarce, etcd gets one in eleven.
func (m *Monitor) etcdTurn(t *target, now time.Time) bool {
	if now.Sub(m.etcdChecked) < max(m.period()*2/3, m.readTime(min(len(m.targets), 10))) {
		return false
	}
	for _, other := range m.targets {
		if r := other.resource; len(other.members) > 0 && r.form.oneKey() && r.etcdChecked.Before(t.resource.etcdChecked) {
			return false
		}
	}
	return t.resource.form.oneKey()
}
