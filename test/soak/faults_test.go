package soak

import (
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// harm is what a subject can no longer be held to. Each level includes those
// before it.
type harm int

const (
	harmless harm = iota // every change must come as itself
	gap                  // the net difference will do
	withheld             // and the subject cannot know which events to mark
)

// A mishap is faults that are injected, and lifted, together.
type mishap struct {
	faults []faults.Fault
	aim    []faults.Rule
	harm   harm

	// counted limits it to a few firings. The others last for seconds.
	counted bool

	// severs says that an answer which the fault proxy has sent may never arrive.
	severs bool
}

func of(f ...faults.Fault) []faults.Fault { return f }

var (
	anew    = []faults.Rule{faults.Interrupt()}
	watches = []faults.Rule{faults.Watches()}
	custom  = []faults.Rule{faults.Resource(widgets)}

	// A streaming list that ends well and lacks an object is a lie that nobody can see through.
	noList = []faults.Rule{faults.Matching(func(r faults.Request) bool { return !r.IsStreamingList() })}
)

// mishaps has every fault but WrongType, which is a fault of an object and not of
// the path. Those of lists and discovery come with one that calls for such a request.
var mishaps = []mishap{
	{faults: of(faults.Status(http.StatusInternalServerError)), aim: anew},
	{faults: of(faults.Status(http.StatusServiceUnavailable)), aim: anew},
	{faults: of(faults.Status(http.StatusUnauthorized)), aim: anew},
	{faults: of(faults.Status(http.StatusForbidden)), aim: anew},
	{faults: of(faults.Throttle(2 * time.Second)), aim: anew},
	{faults: of(faults.EmptyBody()), aim: anew},
	{faults: of(faults.NoHeaders()), aim: anew, counted: true},
	{faults: of(faults.ShortTimeout(time.Second)), aim: anew},
	{faults: of(faults.NotFound()), aim: anew},
	{faults: of(faults.StaleDiscovery(), faults.NotFound()), aim: anew, counted: true},
	{faults: of(faults.FailingDiscovery(), faults.NotFound()), aim: anew, counted: true},
	{faults: of(faults.HangingDiscovery(), faults.NotFound()), aim: anew, counted: true},

	{faults: of(faults.Refuse()), severs: true},
	{faults: of(faults.Reset()), counted: true, severs: true},
	{faults: of(faults.DeadConnection()), severs: true},
	{faults: of(faults.FrozenBackend()), severs: true},

	{faults: of(faults.CleanClose()), counted: true},
	{faults: of(faults.ResetStream()), counted: true},
	{faults: of(faults.Cut(700)), counted: true},
	{faults: of(faults.Truncate(700)), counted: true},
	{faults: of(faults.ErrorEvent(http.StatusInternalServerError)), counted: true},
	{faults: of(faults.Stall()), counted: true},
	{faults: of(faults.StallAfter(300)), counted: true},
	{faults: of(faults.Garbage()), counted: true},
	{faults: of(faults.PartialEvent(), faults.ResetStream()), aim: watches, counted: true},
	{faults: of(faults.RepeatEvents())},
	{faults: of(faults.BareBookmark())},

	{faults: of(faults.Pause(20*time.Millisecond), faults.SplitChunks(200))},
	{faults: of(faults.Buffer(4096))},
	{faults: of(faults.Latency(400 * time.Millisecond))},

	{faults: of(faults.ExpiredEvent()), harm: gap},
	{faults: of(faults.ExpiredStatus()), harm: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoStreamingLists()), harm: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoStreamingLists(), faults.EmptyContinue()), aim: custom, harm: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoStreamingLists(), faults.ExpiredContinue(), faults.EmptyPage()), harm: gap},
	{faults: of(faults.VersionTooLarge()), aim: anew, counted: true, harm: gap},
	{faults: of(faults.Mute()), harm: gap},
	{faults: of(faults.DropEvents()), aim: noList, counted: true, harm: withheld},
}

// blackouts let no sign of life through, so they must be reported.
var blackouts = []mishap{
	{faults: of(faults.Refuse()), severs: true},
	{faults: of(faults.Status(http.StatusServiceUnavailable)), aim: anew},
	{faults: of(faults.Stall())},
	{faults: of(faults.NoHeaders(), faults.Stall())},
}
