package faults

import (
	"github.com/steadywatch/steadywatch/faults/internal/frame"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// CloseWithinVersion ends a watch cleanly between two changes that share one version, as
// when the server drops a slow reader while etcd deletes all Events of a lease. A client
// that resumes from its last event's version never gets the second change.
//
// Any two changes in a row will do: the first waits for the second, and comes with its
// version. On a watch without changes, inject [SpuriousChanges] after this fault.
func CloseWithinVersion() Fault {
	return Fault{name: "close-within-version", hits: isWatch, onResponse: ifDecodable(func(x *exchange, in *Injection) error {
		var held []frame.Event
		x.edits = append(x.edits, func(e frame.Event) []frame.Event {
			first := held
			switch held = nil; {
			case !e.IsChange() || x.position == "" || channel.IsClosed(in.done):
			case first == nil:
				held = []frame.Event{e}
				return nil
			default:
				if shared, ok := x.codec.Rewrite(first[0], first[0].Type, e.ResourceVersion); ok && x.fire(in) {
					x.stage.filter(endAfterNextEvent)
					return []frame.Event{shared}
				}
			}
			return append(first, e)
		})
		return nil
	})}
}

func endAfterNextEvent(p piece, next stage) error {
	if err := next(p); err != nil || p.last {
		return err
	}
	return errFinished
}
