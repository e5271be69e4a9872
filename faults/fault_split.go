package faults

import "unicode/utf8"

// SplitChunks sends a response in chunks of at most size bytes, and splits every
// UTF-8 character that has several, as any gateway may.
func SplitChunks(size int) Fault {
	atLeast(1, size, "SplitChunks")
	return Fault{name: "split-chunks", onResponse: func(x *exchange, in *Injection) error {
		fired := false
		x.addDeliveryStage(in, func(p piece, next stage) error {
			for n := chunkLength(p.data, size); n < len(p.data); n = chunkLength(p.data, size) {
				if fired = fired || x.fire(in); !fired {
					break
				}
				if err := next(piece{data: p.data[:n], arrived: p.arrived}); err != nil {
					return err
				}
				p.data = p.data[n:]
			}
			return next(p)
		})
		return nil
	}}
}

func chunkLength(data []byte, size int) int {
	size = min(size, len(data))
	for i := range size {
		if _, width := utf8.DecodeRune(data[i:]); width > 1 {
			return i + 1
		}
	}
	return size
}
