package soak

import (
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// A loss is what a fault may cost a subject. Each level includes those before it.
type loss int

const (
	lossless loss = iota // every change must come as itself
	gap                  // the net difference will do
	withheld             // and the subject cannot know which events to mark
)

// A pathFault has faults that are injected, and lifted, together.
type pathFault struct {
	faults []faults.Fault
	rules  []faults.Rule
	loss   loss

	// counted limits it to a few firings. The others last for seconds.
	counted bool

	// losesAnswers says that an answer which the fault proxy has sent may never arrive.
	losesAnswers bool
}

func of(f ...faults.Fault) []faults.Fault { return f }

var (
	interrupting = []faults.Rule{faults.Interrupt()}
	watches      = []faults.Rule{faults.Watches()}
	custom       = []faults.Rule{faults.Resource(widgets)}

	// A streaming list that ends well and lacks an object is wrong in a way that nobody can detect.
	noList = []faults.Rule{faults.Matching(func(r faults.Request) bool { return !r.IsStreamingList() })}
)

// pathFaults has every fault but WrongType, which is a fault of an object and not of the path, and
// those that invent versions. Those of lists and discovery come with one that calls for such a request.
var pathFaults = []pathFault{
	{faults: of(faults.Status(http.StatusInternalServerError)), rules: interrupting},
	{faults: of(faults.Status(http.StatusServiceUnavailable)), rules: interrupting},
	{faults: of(faults.Status(http.StatusUnauthorized)), rules: interrupting},
	{faults: of(faults.Status(http.StatusForbidden)), rules: interrupting},
	{faults: of(faults.Throttle(2 * time.Second)), rules: interrupting},
	{faults: of(faults.EmptyBody()), rules: interrupting},
	{faults: of(faults.NoHeaders()), rules: interrupting, counted: true},
	{faults: of(faults.ShortTimeout(time.Second)), rules: interrupting},
	{faults: of(faults.NotFound()), rules: interrupting},
	{faults: of(faults.StaleDiscovery(), faults.NotFound()), rules: interrupting, counted: true},
	{faults: of(faults.FailingDiscovery(), faults.NotFound()), rules: interrupting, counted: true},
	{faults: of(faults.HangingDiscovery(), faults.NotFound()), rules: interrupting, counted: true},
	{faults: of(faults.LateCRD(widgets)), rules: interrupting},

	{faults: of(faults.Refuse()), losesAnswers: true},
	{faults: of(faults.Reset()), counted: true, losesAnswers: true},
	{faults: of(faults.DeadConnection()), losesAnswers: true},
	{faults: of(faults.FrozenBackend()), losesAnswers: true},

	{faults: of(faults.CleanClose()), counted: true},
	{faults: of(faults.ResetStream()), counted: true},
	{faults: of(faults.Cut(700)), counted: true},
	{faults: of(faults.Truncate(700)), counted: true},
	{faults: of(faults.ErrorEvent(http.StatusInternalServerError)), counted: true},
	{faults: of(faults.Stall()), counted: true},
	{faults: of(faults.StallAfter(300)), counted: true},
	{faults: of(faults.Garbage()), counted: true},
	{faults: of(faults.PartialEvent(), faults.ResetStream()), rules: watches, counted: true},
	{faults: of(faults.RepeatEvents())},
	{faults: of(faults.BareBookmark())},

	{faults: of(faults.Pause(20*time.Millisecond), faults.SplitChunks(200))},
	{faults: of(faults.Buffer(4096))},
	{faults: of(faults.Latency(400 * time.Millisecond))},

	{faults: of(faults.ExpiredEvent()), loss: gap},
	{faults: of(faults.ExpiredStatus()), loss: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoStreamingLists()), loss: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoStreamingLists(), faults.EmptyContinue()), rules: custom, loss: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoStreamingLists(), faults.ExpiredContinue(), faults.EmptyPage()), loss: gap},
	{faults: of(faults.ExpiredEvent(), faults.NoInitialEventsEnd()), loss: gap},
	{faults: of(faults.VersionTooLarge()), rules: interrupting, counted: true, loss: gap},
	{faults: of(faults.Mute()), loss: gap},
	{faults: of(faults.DropEvents()), rules: noList, counted: true, loss: withheld},
}

// blackouts let no sign of life through, so they must be reported.
var blackouts = []pathFault{
	{faults: of(faults.Refuse()), losesAnswers: true},
	{faults: of(faults.Status(http.StatusServiceUnavailable)), rules: interrupting},
	{faults: of(faults.Stall())},
	{faults: of(faults.NoHeaders(), faults.Stall())},
}
