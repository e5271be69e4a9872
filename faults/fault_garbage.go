package faults

import (
	"bytes"
	"time"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// Garbage puts a frame that is not an event into a watch, as when a gateway writes
// its error page into an open response. The watch goes on after it.
func Garbage() Fault {
	return Fault{name: "garbage", hits: isWatch, onResponse: ifDecodable(fireThen(func(x *exchange, _ *Injection) error {
		garbage := x.codec.Garbage()
		if x.socket != nil && x.codec == (frame.JSON{}) {
			garbage.Wire = bytes.ToValidUTF8(garbage.Wire, nil) // Other text would not get past the client's WebSocket library.
		}
		return x.send(garbage, time.Time{})
	}))}
}
