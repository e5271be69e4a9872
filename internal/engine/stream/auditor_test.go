package stream

import (
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

var auditStart = time.Unix(1000, 0)

func syncedAuditor(every time.Duration) *auditor {
	a := newAuditor(every, timing(DefaultMaxSilence), auditStart)
	a.synced = true
	return &a
}

// run takes one audit, whose list takes no time, from its due time to its end.
func (a *auditor) run(f findings, result auditResult) (ended time.Time) {
	ended = backoff.Later(a.due, auditStart)
	f.began, f.ended = ended, ended
	a.start()
	a.conclude(f, result)
	return ended
}

func quietWatch(from time.Time, length time.Duration) watchOutcome {
	return watchOutcome{outcome: outcome{began: from, ended: from.Add(length)}, timeout: length}
}

func TestRoutineAuditsKeepTheirPeriodAndSpreadOut(t *testing.T) {
	perMinute := map[time.Duration]int{}
	for range 3000 {
		a := syncedAuditor(time.Hour)
		perMinute[a.due.Sub(auditStart)/time.Minute]++
		for last, n := auditStart, 0; n < 3; n++ {
			if gap := a.deadline().Sub(last); gap > time.Hour || gap < 29*time.Minute {
				t.Fatalf("audit %d comes after %v", n, gap)
			}
			if copied := *a; copied.start() {
				t.Fatal("a routine audit waits for the budget")
			}
			last = a.run(findings{}, agreed)
		}
	}
	for minute, n := range perMinute {
		if n > 160 {
			t.Errorf("%d of 3000 first audits are in minute %d", n, minute)
		}
	}
}

func TestWithoutAPeriodOnlyACauseBringsAnAudit(t *testing.T) {
	a := syncedAuditor(-1)
	if a.isDue(auditStart.Add(1000 * time.Hour)) {
		t.Error("an audit is due without a cause")
	}
	if a.require(); !a.isDue(auditStart) {
		t.Error("a required audit is not due")
	}
	if a.run(findings{}, agreed); !a.due.IsZero() {
		t.Errorf("another audit is due at %v", a.due)
	}
}

func TestOnlyAnAuditAfterTheStreamCaughtUpWaitsForTheBudget(t *testing.T) {
	for _, synced := range []bool{false, true} {
		a := syncedAuditor(time.Hour)
		a.synced = synced
		if a.require(); a.start() != synced {
			t.Errorf("synced is %v, and waiting is not", synced)
		}
	}
}

func TestACauseDuringAnAuditBringsAnotherButNotAtOnce(t *testing.T) {
	a := syncedAuditor(time.Hour)
	a.start()
	a.require()
	ended := auditStart.Add(10 * time.Second)
	a.conclude(findings{began: auditStart, ended: ended}, agreed)
	if got := a.due.Sub(ended); got != 40*time.Second {
		t.Errorf("after a list of 10s, the next is due in %v", got)
	}
}

func TestEventsOutOfOrderWaitLongerThanAnOutage(t *testing.T) {
	a := syncedAuditor(time.Hour)
	ended := a.run(findings{}, agreed)
	if a.outOfOrder(); a.due.Sub(ended) != 15*time.Second {
		t.Errorf("events out of order: due in %v", a.due.Sub(ended))
	}
	if a.require(); a.due.Sub(ended) != 5*time.Second {
		t.Errorf("an outage: due in %v", a.due.Sub(ended))
	}
}

func TestFailedAuditsBackOffUntilTheServerIsBack(t *testing.T) {
	for cause, least := range map[api.Cause]time.Duration{api.ServerError: 15 * time.Second, api.Forbidden: 5 * time.Minute} {
		a := syncedAuditor(time.Hour)
		var ended time.Time
		for range 15 {
			ended = a.run(findings{err: api.Errorf(cause, "it failed")}, failed)
		}
		if wait := a.due.Sub(ended); wait < least || wait > 2*least {
			t.Errorf("%s: the next try is in %v", cause, wait)
		}
		if a.require(); a.due.Sub(ended) > 5*time.Second {
			t.Errorf("%s: after an outage, the next try is in %v", cause, a.due.Sub(ended))
		}
	}
}

func TestAServerThatLeftOutEventsIsAuditedAgainSoon(t *testing.T) {
	a := syncedAuditor(time.Hour)
	ended := a.run(findings{differences: 2}, differs)
	if first, again := a.found(2), a.found(3); first != 2 || again != 1 || a.repairs != 1 {
		t.Errorf("counted %d and %d differences in %d repairs", first, again, a.repairs)
	}
	if a.agreed(ended); a.due.Sub(ended) > 15*time.Second {
		t.Errorf("after the repair, the next audit is in %v", a.due.Sub(ended))
	}
	if ended = a.run(findings{}, agreed); a.due.Sub(ended) < 50*time.Minute {
		t.Errorf("after one that agrees, the next is in %v", a.due.Sub(ended))
	}
}

func TestJudge(t *testing.T) {
	v, seconds := ledger.Numbered, func(n time.Duration) []watchOutcome { return []watchOutcome{quietWatch(auditStart, n*time.Second)} }
	early := quietWatch(auditStart.Add(-time.Second), time.Minute)
	interrupted, withChanges := quietWatch(auditStart, time.Minute), quietWatch(auditStart, time.Minute)
	interrupted.interrupted, withChanges.changes = true, true
	failure := api.Errorf(api.ServerError, "it failed")

	for _, test := range []struct {
		name     string
		resuming bool
		findings findings
		watches  []watchOutcome
		want     auditResult
	}{
		{"no difference", false, findings{version: v(20)}, nil, agreed},
		{"the watch may still bring it", false, findings{version: v(20), differences: 1}, seconds(14), pending},
		{"it has had time enough", false, findings{version: v(20), differences: 1}, seconds(15), differs},
		{"it has passed the list", false, findings{version: v(10), differences: 1}, nil, differs},
		{"it has passed the change", false, findings{version: v(20), differences: 1, missed: true}, nil, differs},
		{"a watch from before the list may have stalled", false, findings{version: v(20), differences: 1}, []watchOutcome{early}, pending},
		{"so may one that was interrupted", false, findings{version: v(20), differences: 1}, []watchOutcome{interrupted}, pending},
		{"it is catching up", false, findings{version: v(20), differences: 1}, append(seconds(14), withChanges), pending},
		{"versions without order", false, findings{version: ledger.ParseVersion("a"), differences: 1}, seconds(1), differs},
		{"a failure", false, findings{err: failure}, nil, failed},
		{"history may be left", true, findings{version: v(20)}, seconds(2), pending},
		{"a bookmark would have come", true, findings{version: v(20)}, seconds(3), agreed},
		{"etcd may still be searching", true, findings{version: v(50_000)}, seconds(3), pending},
		{"no history is left", true, findings{version: v(10)}, nil, agreed},
		{"a failure before any watch", true, findings{err: failure}, nil, pending},
		{"a failure after one", true, findings{err: failure}, seconds(1), failed},
	} {
		a := syncedAuditor(time.Hour)
		a.synced, test.findings.ended = !test.resuming, auditStart
		a.start()
		for _, o := range test.watches {
			a.watchEnded(o, test.findings)
		}
		if got := a.judge(test.findings, &Checkpoint{ResourceVersion: v(10)}); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

// After a restore, the server may be just at the position, with another event there or none.
func TestOnlyMissingHistoryIsWorthAWaitForAnotherServer(t *testing.T) {
	at := &Checkpoint{ResourceVersion: ledger.Numbered(10), Replay: ledger.Numbered(9)}
	for listed, want := range map[uint64]auditResult{10: differs, 11: pending} {
		a, f := syncedAuditor(time.Hour), findings{version: ledger.Numbered(listed), differences: 1, movesCache: true}
		a.watchEnded(quietWatch(auditStart, 15*time.Second), f)
		if got := a.judge(f, at); got != want {
			t.Errorf("a list at version %d: got %d, want %d", listed, got, want)
		}
	}
}

func TestAServerThatIsBehindIsNoSignOfHavingCaughtUp(t *testing.T) {
	for cause, want := range map[api.Cause]bool{api.Forbidden: true, api.Behind: false} {
		a, f := syncedAuditor(time.Hour), findings{err: api.Errorf(cause, "it failed")}
		a.watchEnded(quietWatch(auditStart, time.Second), f)
		if got := a.conclude(f, failed); got != want {
			t.Errorf("%s: caught up is %v", cause, got)
		}
	}
}
