package faults

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// readAhead is how many events the proxy takes from the server before the client
// has them. It lets [Latency] delay a burst as a whole.
const readAhead = 64

type arrival struct {
	event frame.Event
	at    time.Time
	err   error
}

// forwardWatch passes a watch on event by event, and applies faults between them.
func (x *exchange) forwardWatch(body io.Reader) error {
	if x.record.resumes() {
		x.position = x.record.ResourceVersion
	}
	arrivals := make(chan arrival, readAhead)
	x.proxy.running.Go(func() { readEvents(body, x.codec, arrivals, x.out.Context().Done()) })
	for {
		changed, err := x.applyFaults()
		if err != nil {
			return err
		}
		select {
		case <-x.client.Context().Done():
			return errClientGone
		case <-changed:
			err = x.stage(piece{})
		case a := <-arrivals:
			if err = x.deliver(a); err == nil && a.err != nil {
				if errors.Is(a.err, io.EOF) {
					return nil
				}
				return errServerBroken
			}
		}
		if err != nil {
			return err
		}
	}
}

func readEvents(body io.Reader, codec frame.Codec, arrivals chan<- arrival, stop <-chan struct{}) {
	r := bufio.NewReader(body)
	for {
		var a arrival
		if codec != nil {
			a.event, a.err = codec.ReadEvent(r)
		} else {
			chunk := make([]byte, r.Size())
			n, err := r.Read(chunk)
			a.event.Wire, a.err = chunk[:n], err
		}
		a.at = time.Now()
		select {
		case arrivals <- a:
		case <-stop:
			return
		}
		if a.err != nil {
			return
		}
	}
}

func (x *exchange) deliver(a arrival) error {
	// A fault injected just before the event came must not lose the race with it.
	if _, err := x.applyFaults(); err != nil || x.muted || len(a.event.Wire) == 0 {
		return err
	}
	if x.socket != nil && a.err != nil && a.event.Type == "" {
		return errServerBroken // A part of an event must not become a whole message.
	}
	x.trackPosition(a.event)
	events := []frame.Event{a.event}
	for _, edit := range x.edits {
		var edited []frame.Event
		for _, e := range events {
			edited = append(edited, edit(e)...)
		}
		events = edited
	}
	for _, e := range events {
		if err := x.send(e, a.at); err != nil {
			return err
		}
	}
	return nil
}

func (x *exchange) send(e frame.Event, arrived time.Time) error {
	return x.stage(piece{data: x.wire(e), arrived: arrived, delivered: delivered{e.Type, e.ResourceVersion, e.Code}})
}

// trackPosition keeps track of how far the server has come. The ADDED events that open
// a watch without a version say nothing of that: they come in no order.
func (x *exchange) trackPosition(e frame.Event) {
	if e.ResourceVersion == "" {
		return
	}
	x.noteKind(e.Header)
	if x.position == "" {
		if e.Type == watch.Added || x.record.IsStreamingList() && !e.EndsInitial {
			return
		}
		x.reportVersion(e.ResourceVersion)
	}
	x.position = e.ResourceVersion
}

func (x *exchange) reportVersion(version string) {
	injections, _ := x.proxy.active()
	for _, in := range injections {
		if in.fault.onVersion != nil && version != "" {
			in.fault.onVersion(x, in, version)
		}
	}
}

// A representation is a resource as a client asks for it: whole, as metadata, or as a table.
type representation struct {
	resource schema.GroupVersionResource
	as       string
}

func (x *exchange) representation() representation {
	_, as, _ := strings.Cut(x.client.Header.Get("Accept"), "as=")
	if i := strings.IndexAny(as, ";,"); i >= 0 {
		as = as[:i]
	}
	return representation{x.record.Resource, strings.TrimSuffix(as, "List")}
}

// noteKind remembers the objects' apiVersion and kind, which a quiet watch never shows.
func (x *exchange) noteKind(h frame.Header) {
	if isList(x.record) {
		h.Kind = strings.TrimSuffix(h.Kind, "List")
	}
	if h.Kind == "" {
		return
	}
	x.proxy.mu.Lock()
	defer x.proxy.mu.Unlock()
	x.proxy.kinds[x.representation()] = h
}

func (x *exchange) kind() (frame.Header, bool) {
	x.proxy.mu.Lock()
	defer x.proxy.mu.Unlock()
	h, ok := x.proxy.kinds[x.representation()]
	return h, ok
}

// eventFault makes a fault that replaces each ADDED, MODIFIED and DELETED by some copies of it.
func eventFault(name string, copies int) Fault {
	return Fault{name: name, hits: isWatch, onResponse: func(x *exchange, in *Injection) error {
		x.edits = append(x.edits, func(e frame.Event) []frame.Event {
			if e.IsChange() && x.fire(in) {
				return slices.Repeat([]frame.Event{e}, copies)
			}
			return []frame.Event{e}
		})
		return nil
	}}
}

// ifDecodable makes a hook that skips a watch in an encoding that the proxy cannot write.
func ifDecodable(h hook) hook {
	return func(x *exchange, in *Injection) error {
		if x.codec == nil {
			return nil
		}
		return h(x, in)
	}
}
