package drill

import (
	"cmp"
	"fmt"
)

// A Reason is a way of failing. The values must not change.
type Reason string

// The ways of failing.
const (
	Exited         Reason = "exited"
	GaveUp         Reason = "gave-up"
	Hung           Reason = "hung"
	SameConnection Reason = "same-connection"
	SameVersion    Reason = "same-version"
	NeverBack      Reason = "never-back"
	NoRelist       Reason = "no-relist"
	NoVersion      Reason = "no-version"
	Replayed       Reason = "replayed"
	Skipped        Reason = "skipped"
	HotLoop        Reason = "hot-loop"
	TooSoon        Reason = "too-soon"
	Multiplied     Reason = "multiplied"
	Blind          Reason = "blind"
)

// messages has what the client did and, unless the drill says it better, what it should do.
var messages = map[Reason]struct{ did, should string }{
	Exited:         {did: "exited with status %d"},
	GaveUp:         {did: "stopped asking, and did nothing for %v"},
	Hung:           {did: "was still waiting on the same request %v"},
	SameConnection: {did: "sent its next request down the same connection"},
	SameVersion:    {did: "asked %d more times for version %s"},
	NeverBack:      {did: "kept asking, but held no watch within %v"},
	NoRelist:       {did: "watched again without a list", should: "list first, since nothing else shows what it has missed"},
	NoVersion:      {did: "watched again with no version", should: "resume from %[1]s or list, since this replays every object and misses deletions"},
	Replayed:       {did: "went back to version %s", should: "resume from %[2]s, since this replays what it has had"},
	Skipped:        {did: "jumped to version %s", should: "resume from %[2]s or list, since this skips the changes between"},
	HotLoop:        {did: "made more than %d requests in %v", should: "wait between attempts, and longer each time"},
	TooSoon:        {did: "asked again %v", should: "wait the %[2]v that it was told to"},
	Multiplied:     {did: "had %d copies of the watch open", should: "have %[2]d, and close a watch before it opens the next"},
	Blind:          {did: "still passed its probe %v"},
}

// A failure is a reason, and the arguments of its message.
type failure struct {
	reason Reason
	args   []any // for fmt

	beganWrong bool // see [watchCheck]
}

func failureOf(reason Reason, args ...any) (failure, bool) {
	return failure{reason: reason, args: args}, true
}

func (f failure) sentence(d Drill) string {
	w := messages[f.reason]
	return fmt.Sprintf("The client "+w.did+" "+d.When+"; it should "+cmp.Or(w.should, d.Should)+".", f.args...)
}
