package drill_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// fails checks the one result of a drill. In the sentence, # stands for a number.
func fails(t *testing.T, c cluster, p program, fault string, reason drill.Reason, sentence string) {
	t.Helper()
	got := run(t, c, p, only(fault)).Results[0]
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(sentence), "#", `\d+`)
	if got.Verdict != drill.Failed || got.Reason != reason || !regexp.MustCompile(pattern).MatchString(got.Message) {
		t.Errorf("%s: %s (%s): %s\nwant failed (%s): %s", fault, got.Verdict, got.Reason, got.Message, reason, sentence)
	}
}

const (
	exited  = "The client exited with status 1 "
	gaveUp  = "The client stopped asking, and did nothing for 1m0s "
	hung    = "The client was still waiting on the same request 1m0s "
	hotLoop = "The client made more than 20 requests in 2s "
)

var bugs = map[string]struct {
	client   testClient
	reason   drill.Reason
	sentence string
}{
	"refused-at-start":      {testClient{exitsOn: "list: refused"}, drill.Exited, exited + "after its first connections were refused; it should keep trying, with a backoff."},
	"reset-at-start":        {testClient{quitsOn: "list: broken"}, drill.GaveUp, gaveUp + "after its first request was reset;"},
	"500-at-start":          {testClient{hotLoopsOn: "list: 500"}, drill.HotLoop, hotLoop + "after its first requests got 500; it should wait between attempts, and longer each time."},
	"first-watch-fails":     {testClient{quitsOn: "watch: 503"}, drill.GaveUp, gaveUp + "after its first watch got 503;"},
	"cut-list":              {testClient{takesPartForWhole: true}, drill.NoRelist, "The client watched again without a list after its first list was cut short; it should list first,"},
	"late-resource":         {testClient{exitsOn: "404"}, drill.Exited, exited + "after its resource came late"},
	"late-crd":              {testClient{quitsOn: "404"}, drill.GaveUp, gaveUp + "after its CRD came late, and discovery later still; it should ask again until the resource is there."},
	"failing-discovery":     {testClient{exitsOn: "discovery: 503"}, drill.Exited, exited + "after the discovery of unrelated groups failed; it should carry on without them."},
	"timeout":               {testClient{exitsOn: "end"}, drill.Exited, exited + "after the server ended its watch at the timeout;"},
	"clean-close":           {testClient{watchesFromNothing: true}, drill.NoVersion, "The client watched again with no version after its watch was closed early, with no error; it should resume from # or list,"},
	"reset":                 {testClient{doublesWatches: true}, drill.Multiplied, "The client had 2 copies of the watch open after its connection was reset; it should have 1,"},
	"reset-http1":           {testClient{quitsOn: "broken"}, drill.GaveUp, gaveUp + "after its HTTP/1.1 connection was reset;"},
	"reset-stream":          {testClient{watchesFromItem: true}, drill.Replayed, "The client went back to version # after a gateway aborted its watch; it should resume from #,"},
	"cut-event":             {testClient{exitsOn: "broken"}, drill.Exited, exited + "after its watch broke inside an event;"},
	"truncated-event":       {testClient{exitsOn: "fragment"}, drill.Exited, exited + "after its watch ended cleanly inside an event;"},
	"shared-version":        {testClient{trustsLastVersion: true}, drill.Skipped, "The client jumped to version # after its watch was closed between two events of one version; it should resume from # or list,"},
	"error-event":           {testClient{hotLoopsOn: "ERROR 500"}, drill.HotLoop, hotLoop + "after ERROR events with code 500;"},
	"refused":               {testClient{hotLoopsOn: "refused"}, drill.HotLoop, hotLoop + "after connections were refused;"},
	"500":                   {testClient{exitsOn: "500"}, drill.Exited, exited + "after its requests got 500;"},
	"503":                   {testClient{hotLoopsOn: "503"}, drill.HotLoop, hotLoop + "after its requests got 503;"},
	"429":                   {testClient{ignoresRetryAfter: true}, drill.TooSoon, "The client asked again 500ms after a 429 with Retry-After; it should wait the 3s that it was told to."},
	"401":                   {testClient{exitsOn: "401"}, drill.Exited, exited + "after its requests got 401;"},
	"403":                   {testClient{quitsOn: "403"}, drill.GaveUp, gaveUp + "after its watches got 403;"},
	"empty-body":            {testClient{hotLoopsOn: "end"}, drill.HotLoop, hotLoop + "after its watches got 200 and nothing else;"},
	"resource-recreated":    {testClient{quitsOn: "404"}, drill.GaveUp, gaveUp + "after its resource was gone for a while;"},
	"410-event":             {testClient{repeatsOn: "ERROR 410"}, drill.SameVersion, "The client asked # more times for version # after an ERROR event with code 410; it should list again,"},
	"410-status":            {testClient{watchesAfter410: true}, drill.NoRelist, "The client watched again without a list after its watch got HTTP status 410;"},
	"410-continue":          {testClient{takesPartForWhole: true}, drill.NoRelist, "The client watched again without a list after a 410 on the second page of its list;"},
	"failed-relist":         {testClient{quitsOn: "list: 500"}, drill.GaveUp, gaveUp + "after the list that followed a 410 got 500; it should retry the list, with a backoff."},
	"server-restart":        {testClient{repeatsOn: "ERROR 410"}, drill.SameVersion, "The client asked # more times for version # after the server went away"},
	"version-too-large":     {testClient{repeatsOn: "504"}, drill.SameVersion, "The client asked # more times for version # after a 504 said that the server is behind it; it should list with no version,"},
	"bare-bookmark":         {testClient{exitsOn: "no name"}, drill.Exited, exited + "after a BOOKMARK with nothing but a version;"},
	"garbage":               {testClient{quitsOn: "garbage"}, drill.GaveUp, gaveUp + "after a frame that is no event;"},
	"split-chunks":          {testClient{parsesChunks: true, exitsOn: "garbage"}, drill.Exited, exited + "after an event came in several chunks;"},
	"wrong-type":            {testClient{repeatsOn: "wrong type"}, drill.NeverBack, "The client kept asking, but held no watch within 1m0s after an object had a string in an integer field;"},
	"empty-continue":        {testClient{listsOnAnyContinue: true}, drill.HotLoop, hotLoop + `after a list ended with "continue":"";`},
	"no-headers":            {testClient{hangsOn: "silence"}, drill.Hung, hung + "after its watch was accepted and never answered; it should set a deadline of its own,"},
	"stall":                 {testClient{hangsOn: "silence"}, drill.Hung, hung + "after its watch went silent and never ended;"},
	"stall-in-event":        {testClient{hangsOn: "silence"}, drill.Hung, hung + "after its watch went silent inside an event;"},
	"no-end-bookmark":       {testClient{streams: true, hangsOn: "silence"}, drill.Hung, hung + "after its streaming list got no closing bookmark; it should set a deadline of its own, and list in pages."},
	"dead-connection":       {testClient{exitsOn: "silence"}, drill.Exited, exited + "after its connection died with no FIN or RST;"},
	"dead-connection-http1": {testClient{hangsOn: "silence"}, drill.Hung, hung + "after its HTTP/1.1 connection died"},
	"frozen-backend":        {testClient{keepsConnection: true}, drill.SameConnection, "The client sent its next request down the same connection after the backend froze"},
}

var (
	correct = testClient{}.on(simapi.Pods)

	// These need a custom resource, and a streaming list.
	notTriedOnCorrect = []string{"late-crd", "no-end-bookmark"}
)

// resourceFor prefers Pods, since each list of a custom resource has an empty continue token.
func resourceFor(fault string) simapi.Resource {
	if fault == "late-crd" {
		return simapi.Widgets
	}
	return simapi.Pods
}

func TestEachDrillCatchesItsBug(t *testing.T) {
	for _, d := range slices.DeleteFunc(drill.All(), drill.Drill.NeedsProbe) {
		t.Run(d.Name, func(t *testing.T) {
			t.Parallel()
			bug, ok := bugs[d.Name]
			if !ok {
				t.Fatal("no client has this bug")
			}
			fails(t, quiet, bug.client.on(resourceFor(d.Name)), d.Name, bug.reason, bug.sentence)
		})
	}
}

func TestTheSameClientWithNoBugPassesAll(t *testing.T) {
	for c, notTried := range map[cluster][]string{quiet: nil, busy: nil, empty: {"wrong-type", "shared-version"}} {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			passesAll(t, run(t, c, correct), append(notTried, notTriedOnCorrect...)...)
		})
	}
	passesAll(t, run(t, quiet, testClient{streams: true}.on(simapi.Widgets), only(notTriedOnCorrect...)))
}

// Each drill finds more than the one bug above, also in an empty or a busy cluster.
func TestOtherCommonBugsAreFound(t *testing.T) {
	fails(t, quiet, testClient{obeysDiscovery: true}.on(simapi.Widgets), "late-resource", drill.GaveUp,
		gaveUp+"after its resource came late and discovery lagged; it should wait for the resource, and let no discovery stop a watch.")
	for name, test := range map[string]struct {
		cluster  cluster
		client   testClient
		fault    string
		reason   drill.Reason
		sentence string
	}{
		"the first watch is not retried": {empty, testClient{quitsOn: "watch: 503"}, "first-watch-fails", drill.GaveUp, gaveUp},
		"a retry has no version":         {quiet, testClient{watchesFromNothing: true}, "first-watch-fails", drill.NoVersion, "The client watched again with no version"},
		"no new watch at the timeout":    {empty, testClient{quitsOn: "end"}, "timeout", drill.GaveUp, gaveUp + "after the server ended its watch at the timeout;"},
		"a 410 event ends the loop":      {empty, testClient{quitsOn: "ERROR 410"}, "410-event", drill.GaveUp, gaveUp},
		"a 410 status ends the loop":     {empty, testClient{quitsOn: "410"}, "410-status", drill.GaveUp, gaveUp},
		"a 410 event makes a hot loop":   {empty, testClient{hotLoopsOn: "ERROR 410"}, "410-event", drill.SameVersion, "The client asked # more times for version #"},
		"changes are replayed":           {busy, testClient{neverAdvances: true}, "500", drill.Replayed, "The client went back to version #"},
		"changes are skipped":            {busy, testClient{watchesFromNewest: true}, "clean-close", drill.Skipped, "The client jumped to version #"},
	} {
		t.Run(name, func(t *testing.T) {
			fails(t, test.cluster, test.client.on(simapi.Pods), test.fault, test.reason, test.sentence)
		})
	}
}

func together(programs ...program) program {
	return func(ctx context.Context, cfg *rest.Config) error {
		var all sync.WaitGroup
		errs := make([]error, len(programs))
		for i, p := range programs {
			all.Go(func() { errs[i] = p(ctx, rest.CopyConfig(cfg)) })
		}
		all.Wait()
		return errors.Join(errs...)
	}
}

func TestEachWatchIsJudged(t *testing.T) {
	p := together(correct, testClient{quitsOn: "end"}.on(simapi.Widgets))
	fails(t, quiet, p, "clean-close", drill.GaveUp, "widgets.example.com: "+gaveUp)

	got := run(t, quiet, p, only("clean-close", "500")).Results
	if pods := got[0].Watches[0]; pods.Resource != "pods" || pods.Verdict != drill.Passed {
		t.Errorf("the correct watch: %+v", pods)
	}
	if got[1].Verdict != drill.Passed || got[1].Message != "Not tried on widgets.example.com." {
		t.Errorf("a fault that reached one of the two: %+v", got[1])
	}
	passesAll(t, run(t, quiet, p, only("clean-close"), func(o *drill.Options) { o.Resources = []string{"pods"} }))
}

func TestAWatchThatHasPassedDoesNotFailLater(t *testing.T) {
	// Its end comes at its own timeout, while the drill waits for the other watch.
	p := together(testClient{quitsOn: "end"}.on(simapi.Pods), testClient{quitsOn: "broken"}.on(simapi.Widgets))
	got := run(t, quiet, p, only("reset-stream")).Results[0].Watches
	if got[0].Verdict != drill.Passed || got[1].Verdict != drill.Failed {
		t.Errorf("want pods to pass and widgets to fail: %+v", got)
	}
}

func TestTwoCopiesOfACorrectWatchPassAll(t *testing.T) {
	passesAll(t, run(t, busy, together(correct, correct)), notTriedOnCorrect...)
}

func TestOneBugDecidesNoOtherVerdict(t *testing.T) {
	report := run(t, quiet, testClient{exitsOn: "401"}.on(simapi.Pods))
	if report.Failed != 1 || report.NotTried != len(notTriedOnCorrect) {
		t.Errorf("want only 401 to fail:\n%s", report.Table())
	}
}

func TestAFaultThatNeverArrivesIsNotTried(t *testing.T) {
	passesAll(t, run(t, quiet, testClient{exitsOn: "end"}.on(simapi.Pods), only("429", "410-status")), "429", "410-status")
}

func TestNoWatchSeenSaysWhy(t *testing.T) {
	idle := func(ctx context.Context, _ *rest.Config) error { sleep(ctx, time.Hour); return nil }
	for want, test := range map[string]struct {
		program   program
		resources []string
	}{
		"check that it reads KUBECONFIG": {idle, nil},
		"the server answered 404":        {testClient{}.on(simapi.Resource{Plural: "absent"}), nil},
		`watched pods, but not "nodes"`:  {correct, []string{"pods", "nodes"}},
	} {
		report, err := runWithError(t, quiet, test.program, func(o *drill.Options) { o.Resources = test.resources })
		if !errors.Is(err, drill.ErrNoWatch) || !strings.Contains(err.Error(), want) || report.NotTried != len(report.Results) || report.NotTried == 0 {
			t.Errorf("got %v and %d not tried, want %q and all", err, report.NotTried, want)
		}
	}
}

func TestManualHasEveryDrillAndReason(t *testing.T) {
	manual, err := os.ReadFile("../../docs/guides/drill.md")
	if err != nil {
		t.Fatal(err)
	}
	names := []string{"outage", string(drill.Blind)}
	for name, bug := range bugs {
		names = append(names, name, string(bug.reason))
	}
	for _, name := range names {
		if !regexp.MustCompile("(?m)^\\| [^|]*`" + name + "`").Match(manual) {
			t.Errorf("the manual has no row for %s", name)
		}
	}
}

func TestASlowClientIsStillHitByARefusal(t *testing.T) {
	for fault, cause := range map[string]symptom{"refused": "refused", "500": "500", "resource-recreated": "404"} {
		fails(t, quiet, testClient{slowToRetry: true, exitsOn: cause}.on(simapi.Pods), fault, drill.Exited, exited)
	}
	passesAll(t, run(t, quiet, testClient{slowToRetry: true}.on(simapi.Pods)), notTriedOnCorrect...)
}

func TestAClientThatExitsAtTheResetIsNotTriedForRefusal(t *testing.T) {
	passesAll(t, run(t, quiet, testClient{exitsOn: "broken"}.on(simapi.Pods), only("refused")), "refused")
}

func TestAWatchOverAWebSocketIsDrilledLikeAnyOther(t *testing.T) {
	t.Parallel()
	passesAll(t, run(t, quiet, testClient{webSocket: true}.on(simapi.Pods)), notTriedOnCorrect...)
	for _, name := range []string{"timeout", "clean-close", "reset", "reset-stream", "cut-event", "410-status", "garbage", "stall", "dead-connection"} {
		bug := bugs[name]
		bug.client.webSocket = true
		fails(t, quiet, bug.client.on(simapi.Pods), name, bug.reason, bug.sentence)
	}
	fails(t, busy, testClient{webSocket: true, neverAdvances: true}.on(simapi.Pods), "500", drill.Replayed, "The client went back")
}
