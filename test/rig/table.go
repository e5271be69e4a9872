package rig

import (
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// Faults is what every client must come through, on every kind of resource.
var Faults = []Fault{
	{Name: "refused at the start", Play: AtStart{inject(faults.Refuse())}},
	{Name: "reset at the start", Play: AtStart{inject(faults.Reset())}},
	{Name: "500 at the start", Play: AtStart{inject(faults.Status(http.StatusInternalServerError))}},
	{Name: "503 on the first watches", Play: AtStart{inject(faults.Status(http.StatusServiceUnavailable), faults.Watches())}},
	{Name: "cut in the first list", Play: AtStart{inject(faults.Cut(300), faults.Lists(), faults.StreamingLists())}},

	{Name: "refused", Play: Lasting{3 * time.Second, inject(faults.Refuse())}},
	{Name: "500", Play: Lasting{3 * time.Second, inject(faults.Status(http.StatusInternalServerError), faults.Interrupt())}},
	{Name: "503", Play: Lasting{3 * time.Second, inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())}},
	{Name: "500 in the stream", Play: Repeated{faults.ErrorEvent(http.StatusInternalServerError)}},
	{Name: "reset", Play: Repeated{faults.Reset()}},
	{Name: "reset on HTTP1", HTTP1: true, Play: Repeated{faults.Reset()}},
	{Name: "reset stream", Play: Repeated{faults.ResetStream()}},
	{Name: "clean close", Play: Repeated{faults.CleanClose()}},
	{Name: "cut in an event", Play: Repeated{faults.Cut(300)}},
	{Name: "clean end in an event", Play: Repeated{faults.Truncate(300)}},
	{Name: "garbage", Play: Repeated{faults.Garbage()}},

	// The outage outlasts MaxSilence, so a 200 that passed for proof would show.
	{Name: "empty body", MaxSilence: 8 * time.Second, Play: Lasting{10 * time.Second, inject(faults.EmptyBody(), faults.Interrupt())}},

	{Name: "429", Play: Lasting{5 * time.Second, inject(faults.Throttle(3*time.Second), faults.Interrupt())}},
	{Name: "passing 403", Play: script(passing403)},
	// No renewal may meet the 401 before the file has changed.
	{Name: "401 after the token file changed", MaxSilence: 4 * Timeout, Play: script(tokenChanges)},

	{Name: "dead connection", Play: Silent{10 * time.Second, inject(faults.DeadConnection())}},
	{Name: "dead connection on HTTP1", HTTP1: true, Play: Silent{DefaultMaxSilence, inject(faults.DeadConnection())}},
	{Name: "frozen backend", Play: Silent{DefaultMaxSilence, inject(faults.FrozenBackend())}},
	{Name: "stall", Play: Silent{DefaultMaxSilence, inject(faults.Stall(), faults.Watches())}},
	{Name: "stall in an event", Play: Silent{DefaultMaxSilence, inject(faults.StallAfter(10), faults.Watches())}},
	{Name: "no headers", Play: Silent{DefaultMaxSilence, inject(faults.NoHeaders(), faults.Watches(), faults.Interrupt())}},

	{Name: "410 as the status", Outcome: NetDifference, Play: Expires{faults.ExpiredStatus()}},
	{Name: "410 in the stream", Outcome: NetDifference, Play: Expires{faults.ExpiredEvent()}},
	{Name: "410 on a continue token", Outcome: NetDifference, PageSize: 2, Play: script(continueTokenExpires)},
	{Name: "apiserver restart", Outcome: Either, Exclusive: true, Play: script(restart)},
	// The watch must not reach its timeout before the buffers are full.
	{Name: "slow handler", Outcome: Either, Exclusive: true, MaxSilence: 4 * Timeout, Play: script(slowHandler)},

	{Name: "nothing for a minute", Idle: true, Play: idle(time.Minute)},
	{Name: "nothing for 15 timeouts", MaxSilence: 8 * time.Second, Idle: true, Play: idle(time.Minute)},
}

// Compaction is a real loss of etcd's history. Only an Uncached kind is affected.
var Compaction = Fault{Name: "compaction", Outcome: NetDifference, Exclusive: true, Play: script(compaction)}
