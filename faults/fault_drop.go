package faults

// Mute discards every further event of a watch, bookmarks included, and lets it
// end on time, as when the server's cache is disconnected from etcd. Lists stay
// current. The client's position does not move, so a later watch brings it all.
func Mute() Fault {
	return Fault{name: "mute", hits: isWatch, onResponse: fireThen(func(x *exchange, _ *Injection) error {
		x.muted = true
		return nil
	})}
}

// DropEvents loses changes from a watch that otherwise goes on, as a bug in the
// server's cache does. The client's position moves past them, so only a list can
// find them. It fires once for each event.
func DropEvents() Fault { return eventFault("drop-events", 0) }
