package stream

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// audits is what carries out the auditor's decisions.
type audits struct {
	current *audit
	alarm   *time.Timer // interrupts a watch that is silent when an audit is due

	pager     pager // what one audit learns of the path serves the next
	malformed int   // responses, and refusals of the request; each changes the encoding
	warm      bool  // the stream had a warm start, and has begun no audit
}

// pollAudit acts on an audit that is ready, and starts one that is due. It
// returns errInterrupted if the stream must list. Until a watch is proven to work, the
// server is most likely still away, so no audit starts.
func (s *Stream) pollAudit(ctx context.Context, now time.Time, w *watching, proven bool) error {
	if c := s.audits.current; c != nil {
		f, ok := c.result()
		if !ok {
			return nil
		}
		result := s.auditor.judge(f, &s.checkpoint)
		if result == pending {
			return nil
		}
		if err := s.concludeAudit(ctx, f, result); err != nil {
			return err
		}
		if result == differs {
			s.machine.repair(w)
			return errInterrupted
		}
		s.setAuditAlarm()
	}
	if proven && s.auditor.isDue(now) {
		s.startAudit(ctx)
		s.setAuditAlarm()
	}
	return nil
}

func (s *Stream) auditIsPending() bool { return s.auditor.required || s.audits.current != nil }

func (s *Stream) startAudit(ctx context.Context) {
	a := &s.auditor
	ctx, cancel := context.WithCancel(ctx)
	c := &audit{
		ledger: s.ledger, pager: &s.audits.pager, position: s.checkpoint.ResourceVersion, complete: s.checkpoint.complete(),
		cancel: cancel, done: make(chan struct{}), changed: map[string]watchChange{}, mismatches: map[string]mismatch{},
	}
	s.audits.current = c
	c.sample, s.audits.warm = s.samples(), false
	c.findings.movesCache = s.member.CacheFollowsReads() && s.member.Cached()

	from := s.sideSource(a.timing.progress() << min(a.failures, 3))
	from.selection.Media = api.AnyMetadata[s.audits.malformed%len(api.AnyMetadata)]
	c.streams = from.streams && a.failures%triesBeforeChange == triesBeforeChange-1 // A gateway may fail only pages.
	c.afterFailure = a.start()
	awaited, retrySoon := !a.synced, a.failures < triesBeforeChange
	go func() {
		defer cancel()
		// If ctx ends these waits, the list fails at once.
		if c.afterFailure {
			s.member.WaitToAudit(ctx)
		}
		_ = from.pace.waitRetryAfter(ctx, search) // Otherwise all audits would leave that wait at once.
		_ = from.client.Pace(ctx)
		c.run(ctx, &from)
		err := c.findings.err
		if api.CauseOf(err) == api.Behind {
			s.member.SawBehind()
		}
		if err != nil && ctx.Err() == nil && !refuses(err) {
			s.member.Ask() // A version read may still show a rollback, which is the most urgent to know.
		}
		close(c.done)
		f, _ := c.result()
		if urgent := awaited || err == nil && f.differences > 0 || err != nil && retrySoon; urgent && ctx.Err() == nil {
			s.watchdog.interruptWhenIdle() // Otherwise the result would wait for the next event.
		}
	}()
}

// sampleAbove is the most objects whose audit a warm start waits for. That takes about a second.
const sampleAbove = 5000

// samples reports whether the next audit is to compare only one page, and let a whole one follow once the
// stream is synced. Otherwise a warm start would take the server nearly as long as a cold one. The page and
// its version still show a rollback, another cluster's objects, and how far the watch must come.
func (s *Stream) samples() bool {
	return s.audits.warm && !s.auditor.synced && s.checkpoint.ResourceVersion.Ordered() && s.ledger.Len() > sampleAbove
}

// refuses reports whether a smaller request would get the same answer.
func refuses(err error) bool {
	cause := api.CauseOf(err)
	return api.RetryAfter(err) > 0 || cause == api.Forbidden || cause == api.Unauthorized
}

// stopAudit ends the current audit. What it was to check is still required.
func (s *Stream) stopAudit() {
	if c := s.audits.current; c != nil {
		c.cancel()
		<-c.done
		s.audits.current = nil
		s.auditor.require()
	}
}

// leaveAudit is stopAudit at the end of a run. It keeps findings that wait to be judged, for the [Handover].
func (s *Stream) leaveAudit() {
	if f, ok := s.findings(); !ok || f.err != nil && api.CauseOf(f.err) == "" {
		s.stopAudit()
	}
}

func (s *Stream) concludeAudit(ctx context.Context, f findings, result auditResult) error {
	a, c := &s.auditor, s.audits.current
	s.audits.current = nil
	caughtUp := a.conclude(f, result)

	switch result {
	case failed:
		if cause := api.CauseOf(f.err); cause == api.Malformed || cause == api.Invalid {
			s.audits.malformed++
		}
		s.counters.Add(func(c *Counts) { c.AuditFailures++ })
		if a.failures == triesBeforeChange && s.report.snapshot().Live {
			s.report.logLimited(slog.LevelWarn, "audit keeps failing", "error", f.err)
		}
	case agreed:
		if c.sample {
			a.require()
			break
		}
		s.counters.Add(func(c *Counts) { c.Audits++ })
		s.report.setFault(missingEvents, nil)
		s.report.caughtUp(f.began)
		if !s.auditIsPending() {
			s.deadlines.skippedReplay = time.Time{}
		}
	case differs:
		s.counters.Add(func(c *Counts) { c.Audits++ })
		differences := c.certainDifferences(s.checkpoint.MixedFormats)
		if differences == 0 { // The list will compare their content.
			break
		}
		isNew := a.found(differences)
		if c.afterFailure && a.repairs == 1 {
			s.member.SawRestore()
		}
		s.counters.Add(func(c *Counts) { c.AuditRepairs += uint64(isNew) })
		s.report.logLimited(slog.LevelWarn, "audit found differences; listing again", "objects", differences)
		if !s.explainedByNoHistory(ctx, c) && a.repairs > 1 && f.version.Ordered() {
			s.report.setFault(missingEvents, fmt.Errorf("watch %s: the server leaves out changes that its lists show", s.report.name))
		}
		s.leaveRepairToClient(c)
	case pending:
	}
	if caughtUp && !a.synced {
		return s.synced(ctx, false, f.began)
	}
	return nil
}

// findings returns those of the current audit, if its list has ended.
func (s *Stream) findings() (_ findings, ok bool) {
	if s.audits.current == nil {
		return findings{}, false
	}
	return s.audits.current.result()
}

func (s *Stream) awaitsHistory() bool {
	f, ok := s.findings()
	return ok && s.auditor.awaitsHistory(f)
}

func (s *Stream) outOfOrder() {
	if !s.positionOnly && !s.auditor.required {
		s.auditor.outOfOrder()
		s.setAuditAlarm()
	}
}

// nextPoll returns how long the stream may go without calling pollAudit.
func (s *Stream) nextPoll() time.Duration {
	_, onTrial := s.findings()
	switch deadline := s.auditor.deadline(); {
	case onTrial: // The watch has the length that the auditor needs.
	case s.audits.current == nil && !deadline.IsZero():
		return max(time.Until(deadline), 0)
	case s.audits.current != nil && s.auditor.required:
		return bookmarkSilence // One that agrees with the ledger does not interrupt the watch.
	case s.audits.current != nil && s.auditor.every > 0:
		return s.auditor.every
	}
	return never / 2
}

// limitForAudit shortens a watch so that it ends when the auditor has something to do. A busy
// stream polls at each event.
func (s *Stream) limitForAudit(timeout time.Duration, quiet bool) time.Duration {
	until := timeout
	if f, ok := s.findings(); ok {
		until = s.auditor.trialWatch(f, &s.checkpoint)
	} else if quiet {
		until = s.nextPoll() + time.Second - 1
	}
	return min(timeout, max(until.Truncate(time.Second), briefWatch))
}

// setAuditAlarm goes off only after a watch that limitForAudit has shortened would have ended.
func (s *Stream) setAuditAlarm() {
	s.audits.alarm.Reset(s.nextPoll() + briefWatch + s.machine.timing.grace())
}
