package faults

// PartialEvent sends the first half of an event, and no event after it. It needs
// no change to happen, so with [ResetStream], [CleanClose] or [Stall] injected
// after it, it does to a quiet watch what [Cut], [Truncate] and [StallAfter] do to
// a busy one.
func PartialEvent() Fault {
	return Fault{name: "partial-event", hits: isWatch, onResponse: ifDecodable(fireThen(func(x *exchange, _ *Injection) error {
		header, _ := x.kind() // the half says too little for the kind to matter
		wire := x.wire(x.codec.Bookmark(header))
		x.muted = true
		return x.stage(piece{data: wire[:len(wire)/2]})
	}))}
}
