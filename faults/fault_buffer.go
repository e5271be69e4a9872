package faults

import "github.com/steadywatch/steadywatch/internal/support/channel"

// Buffer holds a response's body back until size bytes are buffered or it ends
// cleanly, as a gateway does that has response buffering on. It fires when it
// first holds something.
func Buffer(size int) Fault {
	atLeast(1, size, "Buffer")
	return Fault{name: "buffer", onResponse: func(x *exchange, in *Injection) error {
		var (
			held  []piece
			bytes int
			fired bool
		)
		x.delivery.filter(func(p piece, next stage) error {
			if fired = fired || len(p.data) > 0 && x.fire(in); !fired {
				return next(p)
			}
			held, bytes = append(held, p), bytes+len(p.data)
			if bytes < size && !p.last && !channel.IsClosed(in.lifted) {
				return nil
			}
			release := held
			held, bytes = nil, 0
			for _, p := range release {
				if err := next(p); err != nil {
					return err
				}
			}
			return nil
		})
		return nil
	}}
}
