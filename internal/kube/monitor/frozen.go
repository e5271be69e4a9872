package monitor

import (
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
			if last, watching = later(last, p.LastProof), true; p.MaxSilence > m.maxSilence {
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

// awaitAnswer starts checks until there is proof after the given time, or the server counts as frozen.
func (m *Monitor) awaitAnswer(silentSince time.Time) {
	const steps = 9
	for step := 0; m.pollAnswer(silentSince, step%(steps/2+1) == 0, step == steps); step++ {
		if backoff.Sleep(m.ctx, m.answerTime()/(steps+1)) != nil {
			return
		}
	}
}

// pollAnswer reports whether to go on waiting.
func (m *Monitor) pollAnswer(silentSince time.Time, read, giveUp bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	last, dependent, _ := m.lastProof()
	switch {
	case m.ctx.Err() != nil:
		return false
	case last.After(silentSince) || len(dependent) == 0:
	case giveUp:
		frozen := api.Errorf(api.Stalled, "stalled: the server has answered no request for %v", time.Since(last).Round(time.Second))
		m.client.Redial(m.answerTime())
		for _, s := range dependent {
			s.detach()
			s.news.Frozen = frozen
			s.wake()
		}
	default:
		if read {
			c := m.begin(mostUseful(dependent))
			m.checks.Go(func() { c.run(m.ctx) })
		}
		return true
	}
	m.nextFrozen.Reset(0)
	return false
}

// mostUseful returns a target that is likely to answer, and of those the one that is due first.
func mostUseful(members []*Member) *target {
	best := members[0].target
	for _, s := range members {
		t := s.target
		if a, b := t.failures+t.running, best.failures+best.running; a < b || a == b && t.due.Before(best.due) {
			best = t
		}
	}
	return best
}
