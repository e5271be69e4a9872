package drill

import (
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

const (
	// faultDuration is how long a temporary fault lasts: enough to show a hot loop.
	faultDuration = 2 * time.Second

	// discoveryLag is how long discovery still lacks a CRD that has come.
	discoveryLag = 3 * time.Second
)

// A faultStep is a fault as a drill applies it, to each watch separately.
type faultStep struct {
	fault     faults.Fault
	faultFor  func(Watch, baseline) faults.Fault // in its place, if it depends on the client
	rules     []faults.Rule
	lifetime  lifetime
	longer    time.Duration // added to a fixed time
	setupOnly bool          // it prepares for another step, and does not count as a hit
	anyScope  bool          // it hits the resource in any namespace and with any selector
	crdsToo   bool          // it also hits the requests for CRDs
	newOnly   bool          // it skips open requests, where the client would never notice it
}

// A lifetime is how long a step lasts.
type lifetime int

const (
	oneRequest  lifetime = iota
	fixedTime            // until faultDuration after the first hit
	untilListed          // until the client asks for a consistent list
	wholeDrill
)

func once(f faults.Fault, rules ...faults.Rule) faultStep {
	return faultStep{fault: f, rules: rules, lifetime: oneRequest}
}

func forDuration(f faults.Fault, rules ...faults.Rule) faultStep {
	return faultStep{fault: f, rules: rules, lifetime: fixedTime}
}

func untilEnd(f faults.Fault, rules ...faults.Rule) faultStep {
	return faultStep{fault: f, rules: rules, lifetime: wholeDrill}
}

func inAnyScope(step faultStep) faultStep {
	step.anyScope = true
	return step
}

func onNewRequests(step faultStep) faultStep {
	step.newOnly = true
	return step
}

func setupOnly(step faultStep) faultStep {
	step.setupOnly = true
	return step
}
