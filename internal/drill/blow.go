package drill

import (
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// hold is how long a passing fault lasts: enough to show a hot loop.
const hold = 2 * time.Second

// A blow is a fault as a drill applies it, to each watch separately.
type blow struct {
	fault    faults.Fault
	faultFor func(Watch, survey) faults.Fault // in its place, if it depends on the client
	rules    []faults.Rule
	span     span
	aside    bool // it only sets the scene, so meeting it is not being tried
	wide     bool // it hits the resource in any namespace and with any selector
	late     bool // it spares what is open, where the client would never hear of it
}

// A span is how long a blow lasts.
type span int

const (
	oneRequest  span = iota
	forAWhile        // until hold after the drill first reached the watch
	untilListed      // until the client asks for a consistent list
	forGood
)

func once(f faults.Fault, rules ...faults.Rule) blow {
	return blow{fault: f, rules: rules, span: oneRequest}
}

func awhile(f faults.Fault, rules ...faults.Rule) blow {
	return blow{fault: f, rules: rules, span: forAWhile}
}

func throughout(f faults.Fault, rules ...faults.Rule) blow {
	return blow{fault: f, rules: rules, span: forGood}
}

func everywhere(b blow) blow {
	b.wide = true
	return b
}

func afterwards(b blow) blow {
	b.late = true
	return b
}

func aside(b blow) blow {
	b.aside = true
	return b
}
