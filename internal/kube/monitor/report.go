package monitor

import (
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// A check ends with failed or report, under the monitor's lock.

func (c *check) failed(err error) {
	t := c.target
	t.failures++
	t.asked = t.asked || slices.ContainsFunc(c.members, func(s snapshot) bool { return !s.asked.IsZero() })
	limit := c.monitor.maxSilence
	if refusesForm(err) && t.failures >= len(c.members) || t.failures > 20 {
		limit *= 20
		t.resource.form = oneName
	}
	t.retryAfter = time.Now().Add(backoff.Jitter(api.RetryAfter(err)))
	t.notBefore = backoff.Later(time.Now().Add(backoff.Delay(t.failures+3, limit)), t.retryAfter)
	if api.RefusesCaller(err) {
		t.reopenWatches() // They have the same token, and would go on unchecked until they end.
	}
}

func (c *check) report(version uint64, result finding) {
	m, t, r := c.monitor, c.target, c.target.resource
	t.failures, t.etcdDue = 0, t.etcdDue && !c.etcd
	if r.form != c.form {
		r.form, r.formExpires = c.form, c.began.Add(time.Hour)
	}
	r.cache, r.quick = max(r.cache, c.cache), r.quick || c.quick

	switch result {
	case wentBack:
		m.restoreSeen = time.Now()
	case cutOff:
		t.reopenWatches() // They get the connection that has answered.
	case healthy, cacheMayLag, cacheStuck, etcdRestored:
		c.reportCache(version, result)
	case onceBehind:
	}
	t.restored = result == etcdRestored

	for _, s := range c.members {
		c.reportVersion(s, version, result)
	}
	m.startUrgentAudits()
}

func (t *target) reopenWatches() {
	for s := range t.members {
		s.wake()
	}
}

// reportVersion tells a member what the version means for the position that it had before the read.
func (c *check) reportVersion(s snapshot, version uint64, result finding) {
	if !s.asked.After(c.began) {
		s.asked = time.Time{}
	}
	switch {
	case result == healthy && version != 0:
		s.stream.VersionRead(version, time.Now())
	case result == wentBack && version < s.Position:
		s.news.Rollback, s.news.Cache = &Rollback{version, s.Progress}, s.resource.restored
		s.wake()
	case result == wentBack && s.listsForRestore():
	case result == wentBack, result == onceBehind, result == cacheMayLag && s.quiet:
		s.news.Audit = true
		s.hasNews.Store(true)
		if result == wentBack || result == onceBehind && c.monitor.members <= FewStreams {
			s.wake() // Otherwise it is not worth a new watch.
		}
	}
}

// reportCache tells the target's present members of the health of their watch cache.
func (c *check) reportCache(version uint64, result finding) {
	t, r := c.target, c.target.resource
	if result == etcdRestored {
		c.noteRestore(version)
	}
	switch {
	case r.restored != nil:
		r.fault = r.restored
	case result == etcdRestored:
		r.fault = restoreError(version)
	case result == cacheStuck:
		t.due = time.Now().Add(stuckFor)
		r.fault = api.Errorf(api.Behind, "the server's watch cache is stuck, and does not reach etcd's version")
	default:
		r.fault = nil
	}

	for s := range t.members {
		switch {
		case result == cacheMayLag && s.quiet: // That shows neither a fault nor its end.
		case result == cacheStuck && r.restored == nil:
			s.leaveStuckCache(r.fault)
		case r.fault == nil:
			s.redial.count, s.redial.at = 0, time.Time{}
			s.setCache(nil)
		default:
			s.setCache(r.fault)
		}
	}
}

// leaveStuckCache has the stream open its watch again, perhaps on another backend. It does so
// less and less often.
func (s *Member) leaveStuckCache(fault *api.Error) {
	if time.Now().Before(s.redial.at) {
		return
	}
	s.news.Cache = fault
	s.redial.at = time.Now().Add(stuckFor << min(s.redial.count, 6))
	s.redial.count++
	s.target.connection.Failed(api.Stalled)
	s.wake()
}

func restoreError(version uint64) *api.Error {
	return api.Errorf(api.Behind, "the server's watch cache is at resourceVersion %d, which etcd has not reached; "+
		"if etcd was restored, restart every kube-apiserver", version)
}

// noteRestore has the finding checked again, and has every other resource read etcd soon.
func (c *check) noteRestore(version uint64) {
	switch t := c.target; {
	case t.resource.restored != nil:
	case t.restored:
		t.resource.restored = restoreError(version)
	default:
		t.due, t.etcdDue = time.Now().Add(stuckFor), true
		for _, other := range c.monitor.targets {
			if other != t && !other.restored && other.resource.restored == nil {
				other.asked, other.etcdDue = true, true
			}
		}
	}
}
