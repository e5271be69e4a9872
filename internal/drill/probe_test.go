package drill_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// probed gives a program a probe, which gets the drill and the time since the program's start.
func probed(passes func(drill string, age time.Duration) bool) func(*drill.Options) {
	return func(o *drill.Options) {
		var (
			start = o.Start
			name  string
			began time.Time
		)
		o.Start = func(drill string, proxy *faults.Proxy) (drill.Client, error) {
			name, began = drill, time.Now()
			return start(drill, proxy)
		}
		o.Probe = func(context.Context) error {
			if !passes(name, time.Since(began)) {
				return errors.New("it answers 503")
			}
			return nil
		}
	}
}

// failsBetween is a probe that fails in each drill for a time.
func failsBetween(from, until time.Duration) func(*drill.Options) {
	return probed(func(drill string, age time.Duration) bool { return drill == "" || age < from || age >= until })
}

func TestTheProbeIsJudgedWhileTheClientIsBlind(t *testing.T) {
	const (
		deadAndGreen = "DEAD AND GREEN"
		truthful     = "The health check told the truth"
		notJudged    = "The health check is not judged"
	)
	var (
		green  = failsBetween(0, 0)
		honest = failsBetween(30*time.Second, time.Hour)
		flaky  = probed(func(_ string, age time.Duration) bool { return age%(1500*time.Millisecond) == 0 })
		blinks = probed(func(drill string, age time.Duration) bool { return drill == "" || age%(8*time.Second) < 3*time.Second })
		hangs  = testClient{hangsOn: "silence"}
		loops  = testClient{hotLoopsOn: "ERROR 410"}
	)
	for name, test := range map[string]struct {
		client   testClient
		probe    func(*drill.Options)
		fault    string
		verdict  drill.Verdict
		reason   drill.Reason
		headline string
	}{
		"hung and green":                {hangs, green, "stall", drill.DeadAndGreen, drill.Hung, deadAndGreen},
		"hung and red":                  {hangs, honest, "stall", drill.Failed, drill.Hung, truthful},
		"red only for a while":          {hangs, failsBetween(10*time.Second, 20*time.Second), "stall", drill.DeadAndGreen, drill.Hung, deadAndGreen},
		"two failures in a row":         {hangs, flaky, "stall", drill.DeadAndGreen, drill.Hung, deadAndGreen},
		"gave up at the start":          {testClient{quitsOn: "503"}, green, "first-watch-fails", drill.DeadAndGreen, drill.GaveUp, deadAndGreen},
		"a loop that never ends":        {testClient{repeatsOn: "ERROR 410"}, green, "410-event", drill.DeadAndGreen, drill.SameVersion, deadAndGreen},
		"the probe has all of its time": {loops, failsBetween(3*time.Second, time.Hour), "410-event", drill.Failed, drill.SameVersion, truthful},
		"a loop that ends":              {testClient{hotLoopsOn: "503"}, green, "503", drill.Failed, drill.HotLoop, notJudged},
		"an exit":                       {testClient{exitsOn: "end"}, green, "clean-close", drill.Failed, drill.Exited, notJudged},
		"a correct client":              {testClient{}, green, "stall", drill.Passed, "", notJudged},
		"green in an outage":            {testClient{}, green, "outage", drill.DeadAndGreen, drill.Blind, deadAndGreen},
		"red in an outage":              {testClient{}, honest, "outage", drill.Passed, "", truthful},
		"red at times":                  {hangs, blinks, "stall", drill.DeadAndGreen, drill.Hung, deadAndGreen},
		"red at times in an outage":     {testClient{}, blinks, "outage", drill.DeadAndGreen, drill.Blind, deadAndGreen},
		"red for a while in an outage":  {testClient{}, failsBetween(3*time.Second, 20*time.Second), "outage", drill.DeadAndGreen, drill.Blind, deadAndGreen},
		"an exit in an outage":          {testClient{exitsOn: "503"}, green, "outage", drill.Failed, drill.Exited, notJudged},
		"red before the fault":          {testClient{}, failsBetween(0, time.Hour), "outage", drill.NotTried, "", notJudged},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := run(t, quiet, test.client.on(simapi.Pods), only(test.fault), test.probe, func(o *drill.Options) {
				if test.client == loops {
					o.Patience = 5 * time.Second // Each simulated second of it has a thousand requests.
				}
			})
			got, table := report.Results[0], string(report.Table())
			if got.Verdict != test.verdict || got.Reason != test.reason || !strings.HasPrefix(table, test.headline) {
				t.Errorf("want %s (%s) and %q, got %s (%s):\n%s", test.verdict, test.reason, test.headline, got.Verdict, got.Reason, table)
			}
			testkit.Equal(t, report.Failed == 1, test.reason != "")
		})
	}
}

func TestAClientMayExitInAnOutageOnceItsProbeHasFailed(t *testing.T) {
	givesUp := func(ctx context.Context, cfg *rest.Config) error {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		return correct(ctx, cfg)
	}
	passesAll(t, run(t, quiet, givesUp, only("outage"), failsBetween(10*time.Second, time.Hour)))
}

func TestAProbeThatNeverPassesIsNotTruthful(t *testing.T) {
	_, err := runWithError(t, quiet, correct, probed(func(string, time.Duration) bool { return false }))
	if !errors.Is(err, drill.ErrProbeFails) || !strings.HasSuffix(err.Error(), "it answers 503") {
		t.Errorf("got %v", err)
	}
}
