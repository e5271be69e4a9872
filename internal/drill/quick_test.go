package drill_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// quickLimit is what the command leaves for the drills, with the default grace period.
const quickLimit = drill.QuickTime - 6*time.Second

func quick(o *drill.Options) {
	o.Drills, o.TimeLimit = slices.DeleteFunc(drill.Quick(), drill.Drill.NeedsProbe), quickLimit
}

func TestQuickHasTimeForAClientThatFailsEverything(t *testing.T) {
	report := run(t, quiet, testClient{quitsOn: "any", hangsOn: "silence"}.on(simapi.Widgets), quick, failsBetween(0, 0), func(o *drill.Options) {
		o.Drills = drill.Quick()
	})
	if report.DeadAndGreen != 5 || len(report.Untested) > 0 {
		t.Errorf("\n%s", report.Table())
	}
}

func TestQuickHasPatienceForAProbeThatFailsAfterHalfAMinute(t *testing.T) {
	p := testClient{quitsOn: "ERROR 410"}.on(simapi.Pods)
	report := run(t, quiet, p, quick, failsBetween(31*time.Second, time.Hour))
	if report.Failed != 1 || report.ProbeFailed != 1 {
		t.Errorf("\n%s", report.Table())
	}
}

func TestQuickReachesEachFailureWithAProgramThatTakesSecondsToStart(t *testing.T) {
	p := testClient{quitsOn: "any", hangsOn: "silence"}.on(simapi.Widgets).after(time.Second)
	report := run(t, quiet, p, quick, failsBetween(0, 0), func(o *drill.Options) { o.Drills = drill.Quick() })
	testkit.Equal(t, report.DeadAndGreen, 5, string(report.Table()))
	testkit.Equal(t, report.Untested, []drill.Untested{{Cause: drill.OutOfTime, Message: "the time was up; for the rest, replace --quick with --only 410-status"}})
}

func TestQuickHasPatienceForCorrectClients(t *testing.T) {
	passesAll(t, run(t, quiet, library[json.RawMessage]("widgets"), quick))
	passesAll(t, run(t, busy, testClient{slowToRetry: true}.on(simapi.Widgets), quick))
}

func TestQuickEndsOnTimeAndNamesTheRest(t *testing.T) {
	report := run(t, quiet, correct.after(20*time.Second), quick)
	testkit.Equal(t, report.Seconds, quickLimit.Seconds())
	testkit.Equal(t, report.Untested, []drill.Untested{{Cause: drill.OutOfTime, Message: "the time was up; for the rest, replace --quick with --only 410-event,late-crd,410-status"}})
	testkit.Equal(t, report.Passed, 3)
}
