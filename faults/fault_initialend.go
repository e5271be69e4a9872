package faults

import "github.com/steadywatch/steadywatch/faults/internal/frame"

// NoInitialEventsEnd leaves out the bookmark that completes a streaming list, as an
// aggregated API or a gateway does that takes one for an ordinary watch. Later events
// pass. An informer waits for that bookmark for ever, and from client-go v0.35 on it
// makes streaming lists by default.
func NoInitialEventsEnd() Fault {
	return Fault{name: "no-initial-events-end", hits: Request.IsStreamingList, onResponse: fireThen(func(x *exchange, _ *Injection) error {
		x.edits = append(x.edits, func(e frame.Event) []frame.Event {
			if e.EndsInitial {
				return nil
			}
			return []frame.Event{e}
		})
		return nil
	})}
}
