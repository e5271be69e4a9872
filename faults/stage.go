package faults

import (
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
	"github.com/steadywatch/steadywatch/internal/support/channel"
	"github.com/steadywatch/steadywatch/internal/support/resourceversion"
)

// A piece is some bytes on their way to the client. One without data gives the
// stages a chance to write what they hold.
type piece struct {
	data      []byte
	arrived   time.Time // from the server; zero for what a fault created
	last      bool      // the response ends cleanly after it
	delivered           // what the client has once these bytes are written
}

type delivered struct {
	event   watch.EventType
	version string
	code    int
}

// A stage passes a piece on towards the client.
type stage func(piece) error

// filter puts a stage in front of those that the bytes already pass.
func (s *stage) filter(transform func(p piece, next stage) error) {
	next := *s
	*s = func(p piece) error { return transform(p, next) }
}

// addDeliveryStage adds a stage of delivery that does nothing once its fault is lifted.
func (x *exchange) addDeliveryStage(in *Injection, transform func(p piece, next stage) error) {
	x.delivery.filter(func(p piece, next stage) error {
		if channel.IsClosed(in.lifted) {
			return next(p)
		}
		return transform(p, next)
	})
}

// write is the last stage.
func (x *exchange) write(p piece) error {
	if err := x.holdIfSilenced(); err != nil {
		return err
	}
	if len(p.data) > 0 && !x.sendsMessages() {
		if _, err := x.w.Write(p.data); err != nil {
			return errClientGone
		}
	}
	// Before the flush, so that the record is never behind what the client has seen.
	if p.delivered != (delivered{}) {
		if p.event != "" {
			x.record.Events++
		}
		if p.event == watch.Error {
			x.record.ErrorCode = p.code
		} else if p.version != "" {
			x.record.LastResourceVersion = p.version
		}
		if (frame.Event{Type: p.event}).IsChange() && (x.record.NewestChange == "" || resourceversion.Older(x.record.NewestChange, p.version)) {
			x.record.NewestChange = p.version
		}
		x.proxy.requestLog.update(x.record)
	}
	if len(p.data) == 0 {
		return nil
	}
	if !x.sendsMessages() {
		return x.flush()
	}
	if _, err := x.socket.Write(p.data); err != nil {
		return errClientGone
	}
	return nil
}
