package faults

// RepeatEvents sends each change twice, as an aggregated API may that replays
// its state. It fires once for each event.
func RepeatEvents() Fault { return eventFault("repeat-events", 2) }
