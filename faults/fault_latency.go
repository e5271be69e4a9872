package faults

import "time"

// Latency delays a new request by d, and each event of a watch by d, as a
// distant or overloaded path does.
func Latency(d time.Duration) Fault {
	atLeast(1, d, "Latency")
	return Fault{
		name: "latency",
		onRequest: fireThen(func(x *exchange, in *Injection) error {
			x.applied[in] = true // so that it does not fire again for the response
			if isWatch(x.record) {
				x.delayEvents(d, in)
			}
			return x.sleep(d, in)
		}),
		onResponse: func(x *exchange, in *Injection) error {
			if isWatch(x.record) && x.fire(in) {
				x.delayEvents(d, in)
			}
			return nil
		},
	}
}

func (x *exchange) delayEvents(d time.Duration, in *Injection) {
	x.addDeliveryStage(in, func(p piece, next stage) error {
		if err := x.sleep(time.Until(p.arrived.Add(d)), in); err != nil {
			return err
		}
		return next(p)
	})
}

// sleep waits for d, or until the fault is lifted.
func (x *exchange) sleep(d time.Duration, in *Injection) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
	case <-in.lifted:
	case <-x.client.Context().Done():
		return errClientGone
	}
	return nil
}
