package faults

import "time"

// Pause waits for d after the next piece of a response. Injected before
// [SplitChunks], it keeps the client's transport from joining all the chunks again.
func Pause(d time.Duration) Fault {
	atLeast(1, d, "Pause")
	return Fault{name: "pause", onResponse: func(x *exchange, in *Injection) error {
		paused := false
		x.addDeliveryStage(in, func(p piece, next stage) error {
			if err := next(p); err != nil || paused || len(p.data) == 0 || !x.fire(in) {
				return err
			}
			paused = true
			return x.sleep(d, in)
		})
		return nil
	}}
}
