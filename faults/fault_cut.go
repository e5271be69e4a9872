package faults

// Cut passes n more bytes of a list or a watch and then aborts it, as when the
// server is killed while it writes. The cut moves by a byte or two where that
// is needed to fall inside an event. A shorter response is not hit.
func Cut(n int) Fault {
	atLeast(0, n, "Cut")
	return breakAfter("cut", n, func(*exchange) error { return errAborted })
}

// Truncate is [Cut] with a clean end, as when a gateway loses its backend and
// still finishes the response.
func Truncate(n int) Fault {
	atLeast(0, n, "Truncate")
	return breakAfter("truncate", n, func(*exchange) error { return errFinished })
}

func breakAfter(name string, n int, end func(*exchange) error) Fault {
	return Fault{name: name, hits: isListOrWatch, onResponse: func(x *exchange, in *Injection) error {
		left, broken := n, false
		x.stage.filter(func(p piece, next stage) error {
			if broken {
				return next(piece{last: p.last})
			}
			// A JSON value that lacks only its newline is whole, so two bytes must be left to lose.
			if len(p.data) < 2 || len(p.data) <= left || !x.fire(in) {
				left -= len(p.data)
				return next(p)
			}
			broken = true
			keep := min(max(left, 1), len(p.data)-2)
			if err := next(piece{data: p.data[:keep], arrived: p.arrived}); err != nil {
				return err
			}
			return end(x)
		})
		return nil
	}}
}
