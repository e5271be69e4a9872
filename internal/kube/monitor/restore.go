package monitor

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// After an outage, every stream wants a version read and an audit. Those rarely find anything, so
// they wait for the budget. But once one stream has found a restore, all are likely to be wrong,
// and for a while nothing waits.

// urgentFor is the length of that while.
const urgentFor = time.Minute

// auditQueue holds the audits that an outage requires of many streams at once.
const auditQueue api.Queue = "audit"

func (m *Monitor) urgent() bool { return time.Since(m.restoreSeen) < urgentFor }

// SawRestore says that the stream has found a rollback, or changes that an outage has hidden.
func (s *Member) SawRestore() {
	defer s.lock()()
	s.monitor.restoreSeen, s.sawRestore = time.Now(), time.Now()
	s.monitor.startUrgentAudits()
	s.monitor.schedule()
}

// auditIsUrgent is false while a version read may still show a rollback. The list that follows one
// makes the audit needless.
func (s *Member) auditIsUrgent() bool {
	return s.monitor.urgent() && s.asked.IsZero() && s.news.Rollback == nil && !s.listsForRestore()
}

// listsForRestore reports whether the stream has found the present restore itself.
func (s *Member) listsForRestore() bool { return time.Since(s.sawRestore) < urgentFor }

func (m *Monitor) startUrgentAudits() {
	for s, start := range m.waitingAudits {
		if s.auditIsUrgent() {
			start()
		}
	}
}

// WaitToAudit returns when the budget allows an audit. Few streams do not wait.
func (s *Member) WaitToAudit(ctx context.Context) {
	ctx, start := context.WithCancel(ctx)
	defer start()
	m := s.monitor
	m.mu.Lock()
	if m.members <= FewStreams || s.budgeted && s.short || s.auditIsUrgent() {
		m.mu.Unlock()
		return
	}
	m.waitingAudits[s] = start
	m.mu.Unlock()

	_ = m.client.Budget().Wait(ctx, auditQueue) // The caller sees the end of its own context.
	defer s.lock()()
	delete(m.waitingAudits, s)
}
