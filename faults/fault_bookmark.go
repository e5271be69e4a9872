package faults

import (
	"time"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// BareBookmark sends a BOOKMARK that has nothing but a kind and the watch's
// current version, as the server may at any time. On a watch that has no position
// yet, or whose kind the proxy has not seen, it waits for an event that gives them.
// See https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/v1/types.go#L344
func BareBookmark() Fault {
	return Fault{name: "bare-bookmark", hits: isWatch, onResponse: ifDecodable(func(x *exchange, in *Injection) error {
		sent := false
		bookmark := func() []frame.Event {
			header, known := x.kind()
			if sent || !known || x.position == "" || !x.fire(in) {
				return nil
			}
			sent, header.ResourceVersion = true, x.position
			return []frame.Event{x.codec.Bookmark(header)}
		}
		if now := bookmark(); now != nil {
			return x.send(now[0], time.Time{})
		}
		x.edits = append(x.edits, func(e frame.Event) []frame.Event { return append([]frame.Event{e}, bookmark()...) })
		return nil
	})}
}
