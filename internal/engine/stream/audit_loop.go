package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// errRepair ends a watch so that the stream can list.
var errRepair = errors.New("repair")

// pollAudit acts on an audit that is ready, and starts one that is due. It
// returns errRepair if the stream must list. Until a watch is proven to work, the
// server is most likely still away, so no audit starts.
func (s *Stream) pollAudit(ctx context.Context, proven bool) error {
	a := &s.auditor
	if s.machine.state != Watching || s.deselect.due() {
		return nil
	}
	if a.current != nil {
		if err := s.concludeAudit(ctx); err != nil {
			return err
		}
	}
	if a.repair {
		return errRepair
	}
	if a.current == nil && (proven || a.forced) {
		if at, level := a.next(); level != auditNone && time.Until(at) <= 0 {
			s.startAudit(ctx, level)
		}
	}
	return nil
}

func (s *Stream) startAudit(ctx context.Context, level auditLevel) {
	if s.positionOnly {
		level = auditVersion
	}
	a := &s.auditor
	ctx, cancel := context.WithCancel(ctx)
	c := &audit{
		level: level, ledger: s.ledger, pager: &a.pager, position: s.checkpoint.ResourceVersion, complete: s.checkpoint.complete(),
		began: time.Now(), cancel: cancel, done: make(chan struct{}),
	}
	if level == auditFull {
		c.changed, c.mismatches = map[string]watchChange{}, map[string]mismatch{}
	}
	a.current, a.required, a.urgent = c, auditNone, false

	from := s.sideSource(a.timing.progress() << min(a.failures, 3))
	if a.malformed%2 == 1 {
		from.selection.Media = api.MetadataJSON
	}
	awaited, retrySoon := !a.synced, a.failures < triesBeforeChange
	go func() {
		defer cancel()
		c.run(ctx, &from)
		c.ended = time.Now()
		if ctx.Err() == nil && (awaited || c.rolledBack || c.err == nil && c.differences() > 0 || c.err != nil && retrySoon) {
			defer s.watchdog.interruptWhenIdle() // Otherwise the result would wait for the next event.
		}
		close(c.done)
	}()
}

func (s *Stream) concludeAudit(ctx context.Context) error {
	a, c := &s.auditor, s.auditor.current
	v := a.result(&s.checkpoint)
	if v == pending {
		return nil
	}
	a.close(v)

	caughtUp := false
	switch v {
	case failed:
		s.counters.Add(func(c *Counts) { c.AuditFailures++ })
		if a.failures == triesBeforeChange && s.report.snapshot().Live {
			s.report.logLimited(slog.LevelWarn, "audit keeps failing", "error", c.err)
		}
		// A resource that is never quiet must not wait for ever.
		caughtUp = c.quiet > 0 || a.failures >= triesBeforeChange && c.idleWatches > 0
	case agreed:
		s.counters.Add(func(c *Counts) { c.Audits++ })
		s.report.setMissingEvents(nil)
		caughtUp = true
	case differs:
		differences := c.certainDifferences(s.checkpoint.MixedFormats)
		if differences == 0 { // The list will compare their content.
			s.counters.Add(func(c *Counts) { c.Audits++ })
			break
		}
		isNew := a.found(differences)
		s.counters.Add(func(c *Counts) { c.Audits++; c.AuditRepairs += uint64(isNew) })
		s.report.logLimited(slog.LevelWarn, "audit found differences; listing again", "objects", differences)
		if a.repairs > 1 && c.version.Ordered() {
			s.report.setMissingEvents(fmt.Errorf("watch %s: the server leaves out changes that its lists show", s.report.name))
		}
	case watchIsStuck:
		s.report.logLimited(slog.LevelWarn, "watch makes no progress; listing instead")
	case wentBack:
		s.rolledBack(behind(c.version, c.position))
	case pending, notBehind:
	}
	if caughtUp && !a.synced {
		return s.synced(ctx, false)
	}
	return nil
}
