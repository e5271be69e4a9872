package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// A gateway answers pings for a frozen server, and holds its watches open. Streams that wait
// for bookmarks would notice that late. So if no stream has had proof of life for a while, the
// monitor makes a version read, and without an answer it ends their watches.

// answerTime is how long the server has to show that it is not frozen: 10 s of 30.
func (m *Monitor) answerTime() time.Duration { return min(m.maxSilence/3, 10*time.Second) }

func (m *Monitor) watchFrozen() {
	if !m.frozenSet {
		m.frozenSet = true
		m.nextFrozen.Reset(m.answerTime())
	}
}

// lastProof returns when the server was last seen at work, and the members that depend on the monitor
// to notice that it is not. watching is false if there are no watches at all.
func (m *Monitor) lastProof() (last time.Time, dependent []*Member, watching bool) {
	last = m.answered
	for _, t := range m.targets {
		for s := range t.members {
			p := s.stream.Progress()
			if last, watching = backoff.Later(last, p.LastProof), true; p.MaxSilence > m.maxSilence {
				dependent = append(dependent, s)
			}
		}
	}
	return last, dependent, watching
}

func (m *Monitor) checkFrozen() {
	last, dependent, watching := m.lastProof()
	wait := time.Until(last.Add(m.maxSilence - m.answerTime()))
	switch {
	case !watching:
		m.frozenSet = false
	case wait > 0 || len(dependent) == 0:
		m.nextFrozen.Reset(max(wait, m.answerTime()/10))
	default:
		m.checks.Go(func() { m.awaitAnswer(last) })
	}
}

// awaitAnswer waits for proof after the given time, or until the server counts as frozen. Half way,
// it tries a watch too: a server may fail all lists and still serve those, as when etcd is frozen.
func (m *Monitor) awaitAnswer(silentSince time.Time) {
	tenth := m.answerTime() / 10
	for _, step := range []struct {
		after time.Duration
		do    func(dependent []*Member)
	}{{0, m.tryRead}, {4 * tenth, m.tryWatch}, {5 * tenth, m.giveUp}} {
		if backoff.Sleep(m.ctx, step.after) != nil || !m.ifSilent(silentSince, step.do) {
			break
		}
	}
	m.nextFrozen.Reset(0)
}

// ifSilent calls do, unless there has been proof or the monitor is closed.
func (m *Monitor) ifSilent(silentSince time.Time, do func(dependent []*Member)) (silent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last, dependent, _ := m.lastProof()
	if silent = m.ctx.Err() == nil && !last.After(silentSince) && len(dependent) > 0; silent {
		do(dependent)
	}
	return silent
}

func (m *Monitor) tryRead(dependent []*Member) {
	if t := mostUseful(dependent).target; t.running == 0 {
		c := m.begin(t)
		m.checks.Go(func() { c.run(m.ctx) })
	}
}

func (m *Monitor) tryWatch(dependent []*Member) {
	s := mostUseful(dependent)
	r := s.selection.Probe().Watch("0", time.Second) // From the watch cache, with no need for etcd.
	r.Connection = s.target.connection
	m.limiter.Reserve()
	m.checks.Go(func() {
		_, _ = m.read(m.ctx, s.stream, r, m.answerTime()) // Any answer will do.
	})
}

func (m *Monitor) giveUp(dependent []*Member) {
	frozen := api.Errorf(api.Stalled, "stalled: the server has answered no request for %v", m.maxSilence-m.answerTime()/10)
	m.client.Redial(m.answerTime())
	for _, s := range dependent {
		s.detach()
		s.news.Frozen = frozen
		s.wake()
	}
}

// mostUseful returns a member whose target is likely to answer, and of those the one that is due first.
func mostUseful(members []*Member) *Member {
	return slices.MinFunc(members, func(s, other *Member) int {
		t, u := s.target, other.target
		return cmp.Or(cmp.Compare(t.failures+t.running, u.failures+u.running), t.due.Compare(u.due))
	})
}
