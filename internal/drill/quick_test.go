package drill_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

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

func TestQuickHasPatienceForCorrectClients(t *testing.T) {
	passesAll(t, run(t, quiet, library[json.RawMessage]("widgets"), quick))
	passesAll(t, run(t, busy, testClient{slowToRetry: true}.on(simapi.Widgets), quick))
}

func TestQuickEndsOnTimeAndNamesTheRest(t *testing.T) {
	slow := func(ctx context.Context, cfg *rest.Config) error {
		sleep(ctx, 20*time.Second)
		return correct(ctx, cfg)
	}
	report := run(t, quiet, slow, quick)
	testkit.Equal(t, report.Seconds, quickLimit.Seconds())
	testkit.Equal(t, report.Untested, []drill.Untested{{Cause: drill.OutOfTime, Message: "the time was up; play the rest with --only 410-event,410-status,late-crd"}})
	testkit.Equal(t, report.Passed, 3)
}
