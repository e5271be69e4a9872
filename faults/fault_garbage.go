package faults

import "time"

// Garbage puts a frame that is not an event into a watch, as when a gateway writes
// its error page into an open response. The watch goes on after it.
func Garbage() Fault {
	return Fault{name: "garbage", hits: isWatch, onResponse: ifDecodable(fireThen(func(x *exchange, _ *Injection) error {
		return x.send(x.codec.Garbage(), time.Time{})
	}))}
}
