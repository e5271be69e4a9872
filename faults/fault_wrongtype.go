package faults

import (
	"github.com/steadywatch/steadywatch/faults/internal/frame"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// WrongType puts a string in an object's metadata.generation, an integer, as
// when an object was stored before its schema was tightened. It hits each change
// on a watch and the first item of each page of a list, and fires once for each object.
func WrongType() Fault {
	return Fault{
		name: "wrong-type",
		hits: isListOrWatch,
		onRequest: func(x *exchange, in *Injection) error {
			if isList(x.record) {
				x.editList(in, frame.Codec.MistypeList)
			}
			return nil
		},
		onResponse: func(x *exchange, in *Injection) error {
			x.edits = append(x.edits, func(e frame.Event) []frame.Event {
				if e.IsChange() && !channel.IsClosed(in.done) {
					if damaged, ok := x.codec.Mistype(e); ok && x.fire(in) {
						e = damaged
					}
				}
				return []frame.Event{e}
			})
			return nil
		},
	}
}
