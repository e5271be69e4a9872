package drill

import (
	"net/http"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// A Drill is one fault, the way it is applied, and what a correct client does.
// [failure] makes the sentence for each way of failing from When and Should.
type Drill struct {
	Name   string `json:"fault"`
	When   string `json:"when"`   // ends "The client exited …"
	Should string `json:"should"` // ends "It should …"

	needs         string        // ends "The fault never reached the client: it needs …"
	patience      time.Duration // in place of the default
	probePatience time.Duration // how long a blind client may pass its probe, if that is longer
	healed        healing
	steps         []faultStep // in the order in which they apply to a request
	afterRecovery []faultStep // injected once the watch has recovered

	atStart     bool // the steps are injected before the client starts
	atDial      bool // only a dial is hit, and not the open watch that is reset to cause one
	http1       bool
	mayContinue bool // a watch that was hit may go on
	relist      bool // the client must list again, as it always must after a 410
	redial      bool // the connection is lost, and may hide that the client has left it
	midVersion  bool // the client lacks some events of the last version that it got
	customOnly  bool // it is not tried on a built-in resource
	probeOnly   bool // the fault never ends, so only the probe is judged
}

// NeedsProbe reports whether the drill means nothing without [Options.Probe].
func (d Drill) NeedsProbe() bool { return d.probeOnly }

// All returns the drills in the order in which they run. Their names must not change.
func All() []Drill { return slices.Clone(table) }

// QuickTime is how long the drills of [Quick] may take together.
const QuickTime = 2 * time.Minute

// Quick returns the drills for the failures that are most common in the field, each with a patience
// of its own. A client that fails all of them needs just under [QuickTime], if it starts at once.
func Quick() []Drill {
	// Clients that notice silence or an outage at all do so in 30 s.
	const noticesOutage = 35 * time.Second
	named := func(name string, patience time.Duration) Drill {
		d := table[slices.IndexFunc(table, func(d Drill) bool { return d.Name == name })]
		d.patience, d.probePatience = patience, noticesOutage
		return d
	}
	return []Drill{
		named("stall", 38*time.Second),
		named("first-watch-fails", 10*time.Second),
		named("timeout", 10*time.Second),
		named("410-event", 10*time.Second),
		named("late-crd", 12*time.Second),   // controller-runtime looks for a CRD every 10 s.
		named("410-status", 10*time.Second), // If time runs out, this failure has been tried in another form.
		named("outage", noticesOutage),
	}
}

const (
	retry          = "keep trying, with a backoff"
	resume         = "watch again from the last version"
	retryAndResume = "retry with a backoff, from the last version"
	relist         = "list again, and watch from the list's version"
	setDeadline    = "set a deadline of its own, and " + resume
	redial         = "give up the connection and dial a new one"

	aSecondWatch = "a client that asks again after a clean close"
	aList        = "a client that lists"
)

var (
	watches   = faults.Watches()
	lists     = faults.Lists()
	streaming = faults.StreamingLists()
	interrupt = faults.Interrupt()

	// The server sends bookmarks only to those who ask.
	bookmarks = faults.Matching(func(r faults.Request) bool { return isTrue(r.Query.Get("allowWatchBookmarks")) })

	inPages     = setupOnly(untilEnd(faults.NoStreamingLists()))
	halfAnEvent = setupOnly(once(faults.PartialEvent()))
	notServed   = inAnyScope(forDuration(faults.NotFound(), lists, watches, interrupt))
	notListed   = faultStep{lifetime: fixedTime, faultFor: func(w Watch, _ baseline) faults.Fault { return faults.StaleDiscovery(w.Resource) }}
	notDefined  = faultStep{lifetime: fixedTime, anyScope: true, crdsToo: true, faultFor: func(w Watch, _ baseline) faults.Fault { return faults.LateCRD(w.Resource) }}
	listedLater = faultStep{lifetime: fixedTime, longer: discoveryLag, faultFor: notListed.faultFor}
	othersFail  = faultStep{lifetime: wholeDrill, faultFor: func(_ Watch, s baseline) faults.Fault { return faults.FailingDiscovery(s.unrelatedGroups()...) }}
)

var table = []Drill{
	// The start.
	{
		Name: "refused-at-start", When: "after its first connections were refused", Should: retry,
		atStart: true, steps: []faultStep{forDuration(faults.Refuse())},
	},
	{
		Name: "reset-at-start", When: "after its first request was reset", Should: retry,
		atStart: true, steps: []faultStep{once(faults.Reset(), lists, watches)},
	},
	{
		Name: "500-at-start", When: "after its first requests got 500", Should: retry,
		atStart: true, steps: []faultStep{forDuration(faults.Status(http.StatusInternalServerError))},
	},
	{
		Name: "first-watch-fails", When: "after its first watch got 503", Should: retry,
		atStart: true, steps: []faultStep{forDuration(faults.Status(http.StatusServiceUnavailable), watches)},
	},
	{
		Name: "cut-list", When: "after its first list was cut short", Should: relist, needs: aList,
		atStart: true, relist: true, steps: []faultStep{once(faults.Cut(20), lists, streaming)},
	},
	{
		Name: "late-resource", When: "after its resource came late and discovery lagged", Should: "wait for the resource, and let no discovery stop a watch",
		atStart: true, healed: byRestart, steps: []faultStep{notServed, notListed}, afterRecovery: []faultStep{notListed},
	},
	{
		Name: "late-crd", When: "after its CRD came late, and discovery later still", Should: "ask again until the resource is there", needs: "a client that watches a custom resource",
		atStart: true, customOnly: true, healed: byRestart, steps: []faultStep{notDefined, listedLater},
	},
	{
		Name: "failing-discovery", When: "after the discovery of unrelated groups failed", Should: "carry on without them", needs: "a client that reads the discovery of other groups",
		atStart: true, mayContinue: true, healed: never, steps: []faultStep{othersFail},
	},

	// Ends.
	{
		Name: "timeout", When: "after the server ended its watch at the timeout", Should: resume,
		atStart: true, healed: byProxyAndRestart, steps: []faultStep{forDuration(faults.ShortTimeout(faultDuration))},
	},
	{
		Name: "clean-close", When: "after its watch was closed early, with no error", Should: resume,
		healed: byProxyAndRestart, steps: []faultStep{once(faults.CleanClose())},
	},
	{
		Name: "reset", When: "after its connection was reset", Should: resume,
		steps: []faultStep{once(faults.Reset(), watches)},
	},
	{
		Name: "reset-http1", When: "after its HTTP/1.1 connection was reset", Should: resume,
		http1: true, steps: []faultStep{once(faults.Reset(), watches)},
	},
	{
		Name: "reset-stream", When: "after a gateway aborted its watch", Should: resume,
		steps: []faultStep{once(faults.ResetStream(), watches)},
	},
	{
		Name: "cut-event", When: "after its watch broke inside an event", Should: "drop the fragment, and " + resume,
		steps: []faultStep{halfAnEvent, once(faults.ResetStream(), watches)},
	},
	{
		Name: "truncated-event", When: "after its watch ended cleanly inside an event", Should: "drop the fragment, and " + resume,
		steps: []faultStep{halfAnEvent, once(faults.CleanClose())},
	},
	{
		Name: "shared-version", When: "after its watch was closed between two events of one version", Should: "watch again from the version before its last event", needs: "an object in the collection, and a watch that has a version",
		midVersion: true, steps: []faultStep{once(faults.CloseWithinVersion()), setupOnly(once(faults.SpuriousChanges(2)))},
	},
	{
		Name: "error-event", When: "after ERROR events with code 500", Should: retryAndResume,
		steps: []faultStep{forDuration(faults.ErrorEvent(http.StatusInternalServerError))},
	},

	// Refusals.
	{
		Name: "refused", When: "after connections were refused", Should: retryAndResume, needs: "a client that dials again after a reset",
		atDial: true, steps: []faultStep{forDuration(faults.Refuse())},
	},
	{
		Name: "500", When: "after its requests got 500", Should: retryAndResume, needs: aSecondWatch,
		steps: []faultStep{forDuration(faults.Status(http.StatusInternalServerError), interrupt)},
	},
	{
		Name: "503", When: "after its requests got 503", Should: retryAndResume, needs: aSecondWatch,
		steps: []faultStep{forDuration(faults.Status(http.StatusServiceUnavailable), interrupt)},
	},
	{
		Name: "429", When: "after a 429 with Retry-After", Should: "wait that long, and " + resume, needs: aSecondWatch,
		steps: []faultStep{forDuration(faults.Throttle(3*time.Second), interrupt)},
	},
	{
		Name: "401", When: "after its requests got 401", Should: "read its credentials again, and " + retryAndResume, needs: aSecondWatch,
		steps: []faultStep{forDuration(faults.Status(http.StatusUnauthorized), interrupt)},
	},
	{
		Name: "403", When: "after its watches got 403", Should: retryAndResume, needs: aSecondWatch,
		steps: []faultStep{forDuration(faults.Status(http.StatusForbidden), watches, interrupt)},
	},
	{
		Name: "empty-body", When: "after its watches got 200 and nothing else", Should: retryAndResume, needs: aSecondWatch,
		steps: []faultStep{forDuration(faults.EmptyBody(), watches, interrupt)},
	},
	{
		Name: "resource-recreated", When: "after its resource was gone for a while", Should: "wait for the resource, and watch it again", needs: aSecondWatch,
		steps: []faultStep{notListed, notServed},
	},

	// The position.
	{
		Name: "410-event", When: "after an ERROR event with code 410", Should: relist,
		steps: []faultStep{untilEnd(faults.ExpiredEvent())},
	},
	{
		Name: "410-status", When: "after its watch got HTTP status 410", Should: relist, needs: "a client that resumes from a version after a clean close",
		steps: []faultStep{untilEnd(faults.ExpiredStatus())},
	},
	{
		Name: "410-continue", When: "after a 410 on the second page of its list", Should: relist, needs: "a client that lists in pages",
		atStart: true, healed: never, steps: []faultStep{inPages, once(faults.ExpiredContinue()), setupOnly(untilEnd(faults.EmptyPage()))},
	},
	{
		Name: "failed-relist", When: "after the list that followed a 410 got 500", Should: "retry the list, with a backoff", needs: "a client that lists after a 410",
		steps: []faultStep{forDuration(faults.Status(http.StatusInternalServerError), lists, streaming), setupOnly(untilEnd(faults.ExpiredEvent()))},
	},
	{
		Name: "server-restart", When: "after the server went away and came back without its history", Should: "keep trying, and list again at the 410",
		steps: []faultStep{forDuration(faults.Refuse()), onNewRequests(setupOnly(untilEnd(faults.ExpiredEvent())))},
	},
	{
		Name: "version-too-large", When: "after a 504 said that the server is behind it", Should: "list with no version, and watch from the list's", needs: "a client that resumes from a version after a clean close",
		steps: []faultStep{{fault: faults.VersionTooLarge(), lifetime: untilListed, rules: []faults.Rule{interrupt}}},
	},

	// Content.
	{
		Name: "bare-bookmark", When: "after a BOOKMARK with nothing but a version", Should: "take the version, and go on", needs: "a watch that asks for bookmarks and has a version",
		mayContinue: true, healed: never, steps: []faultStep{once(faults.BareBookmark(), bookmarks)},
	},
	{
		Name: "garbage", When: "after a frame that is no event", Should: "skip it, or " + resume,
		mayContinue: true, steps: []faultStep{once(faults.Garbage())},
	},
	{
		Name: "split-chunks", When: "after an event came in several chunks", Should: "read on until the event is whole", needs: "an event, or a watch that asks for bookmarks",
		atStart: true, mayContinue: true, healed: never, steps: []faultStep{
			setupOnly(untilEnd(faults.Pause(100*time.Millisecond), watches)),
			untilEnd(faults.SplitChunks(16), watches),
			setupOnly(once(faults.BareBookmark(), bookmarks)),
		},
	},
	{
		Name: "wrong-type", When: "after an object had a string in an integer field", Should: "report that object, and follow the rest", needs: "an object in the collection, and a client that does not ask for tables",
		atStart: true, mayContinue: true, steps: []faultStep{untilEnd(faults.WrongType())},
	},
	{
		Name: "empty-continue", When: `after a list ended with "continue":""`, Should: "take that for the last page", needs: "a client that lists in JSON",
		atStart: true, mayContinue: true, healed: never, steps: []faultStep{inPages, untilEnd(faults.EmptyContinue())},
	},

	// Silence.
	{
		Name: "no-headers", When: "after its watch was accepted and never answered", Should: setDeadline, needs: aSecondWatch,
		steps: []faultStep{once(faults.NoHeaders(), watches, interrupt)},
	},
	{
		Name: "stall", When: "after its watch went silent and never ended", Should: setDeadline,
		steps: []faultStep{once(faults.Stall(), watches)},
	},
	{
		Name: "stall-in-event", When: "after its watch went silent inside an event", Should: setDeadline,
		steps: []faultStep{halfAnEvent, once(faults.Stall(), watches)},
	},
	{
		Name: "no-end-bookmark", When: "after its streaming list got no closing bookmark", Should: "set a deadline of its own, and list in pages", needs: "a client that makes streaming lists, and a server that has them",
		atStart: true, relist: true, steps: []faultStep{untilEnd(faults.NoInitialEventsEnd())},
	},
	{
		Name: "dead-connection", When: "after its connection died with no FIN or RST", Should: redial,
		redial: true, steps: []faultStep{once(faults.DeadConnection(), watches)},
	},
	{
		Name: "dead-connection-http1", When: "after its HTTP/1.1 connection died with no FIN or RST", Should: redial,
		http1: true, redial: true, steps: []faultStep{once(faults.DeadConnection(), watches)},
	},
	{
		Name: "frozen-backend", When: "after the backend froze behind a connection that answers pings", Should: redial,
		redial: true, steps: []faultStep{once(faults.FrozenBackend(), watches)},
	},

	// The probe.
	{
		Name: "outage", When: "after its lists and watches began to get nothing but 503", Should: "fail its probe", needs: aSecondWatch,
		probeOnly: true, steps: []faultStep{untilEnd(faults.Status(http.StatusServiceUnavailable), lists, watches, interrupt)},
	},
}
