package rig

import (
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// Faults is what every client must come through, on every kind of resource.
var Faults = []Fault{
	{Name: "refused at the start", Play: atStart(faults.Refuse())},
	{Name: "reset at the start", Play: atStart(faults.Reset())},
	{Name: "500 at the start", Play: atStart(faults.Status(http.StatusInternalServerError))},
	{Name: "503 on the first watches", Play: atStart(faults.Status(http.StatusServiceUnavailable), faults.Watches())},
	{Name: "cut in the first list", Play: atStart(faults.Cut(300), faults.Lists(), faults.StreamingLists())},

	{Name: "refused", Play: lasting(3*time.Second, faults.Refuse())},
	{Name: "500", Play: lasting(3*time.Second, faults.Status(http.StatusInternalServerError), faults.Interrupt())},
	{Name: "503", Play: lasting(3*time.Second, faults.Status(http.StatusServiceUnavailable), faults.Interrupt())},
	{Name: "500 in the stream", Play: repeated(faults.ErrorEvent(http.StatusInternalServerError))},
	{Name: "reset", Play: repeated(faults.Reset())},
	{Name: "reset on HTTP1", HTTP1: true, Play: repeated(faults.Reset())},
	{Name: "reset stream", Play: repeated(faults.ResetStream())},
	{Name: "clean close", Play: repeated(faults.CleanClose())},
	{Name: "cut in an event", Play: repeated(faults.Cut(300))},
	{Name: "clean end in an event", Play: repeated(faults.Truncate(300))},
	{Name: "garbage", Play: repeated(faults.Garbage())},

	// The outage outlasts MaxSilence, so a 200 that passed for proof would show.
	{Name: "empty body", MaxSilence: 8 * time.Second, Play: lasting(10*time.Second, faults.EmptyBody(), faults.Interrupt())},

	{Name: "429", Play: lasting(5*time.Second, faults.Throttle(3*time.Second), faults.Interrupt())},
	{Name: "passing 403", Play: passing403},
	// No renewal may meet the 401 before the file has changed.
	{Name: "401 after the token file changed", MaxSilence: 4 * Patience, Play: tokenChanges},

	{Name: "dead connection", Play: silent(10*time.Second, faults.DeadConnection())},
	{Name: "dead connection on HTTP1", HTTP1: true, Play: silent(DefaultMaxSilence, faults.DeadConnection())},
	{Name: "frozen backend", Play: silent(DefaultMaxSilence, faults.FrozenBackend())},
	{Name: "stall", Play: silent(DefaultMaxSilence, faults.Stall(), faults.Watches())},
	{Name: "stall in an event", Play: silent(DefaultMaxSilence, faults.StallAfter(10), faults.Watches())},
	{Name: "no headers", Play: silent(DefaultMaxSilence, faults.NoHeaders(), faults.Watches(), faults.Interrupt())},

	{Name: "410 as the status", Outcome: NetDifference, Play: expires(faults.ExpiredStatus())},
	{Name: "410 in the stream", Outcome: NetDifference, Play: expires(faults.ExpiredEvent())},
	{Name: "410 on a continue token", Outcome: NetDifference, PageSize: 2, Play: continueTokenExpires},
	{Name: "apiserver restart", Outcome: Either, Exclusive: true, Play: restart},
	// The watch must not reach its timeout before the buffers are full.
	{Name: "slow handler", Outcome: Either, Exclusive: true, MaxSilence: 4 * Patience, Play: slowHandler},

	{Name: "nothing for a minute", Idle: true, Play: idle(time.Minute)},
	{Name: "nothing for 15 timeouts", MaxSilence: 8 * time.Second, Idle: true, Play: idle(time.Minute)},
}

// Compaction is a real loss of etcd's history. Only an Uncached kind feels it.
var Compaction = Fault{Name: "compaction", Outcome: NetDifference, Exclusive: true, Play: compaction}
