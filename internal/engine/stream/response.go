package stream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// errCaughtUp ends the reading ahead of a response that the stream reads itself again.
var errCaughtUp = errors.New("the stream has caught up")

// response is the answer to one request. The stream reads its body directly, or takes the chunks
// that were read ahead.
type response struct {
	ahead   *readAhead
	request api.Request
	began   time.Time
	body    *body // nil if the request failed
	early   bool  // the request was made ahead of the stream
	resumes bool  // and is for a watch that follows another
	out     Flusher

	// These need ahead.mu.
	buffered    bool // the reading goroutine has the body
	chunks      []chunk
	end         error     // comes after the chunks: io.EOF or a classified failure
	firstChange time.Time // when it arrived, in an early watch

	waited time.Duration // for room; it belongs to the reading goroutine
}

// chunk is what one read returned.
type chunk struct {
	data    []byte
	size    int // as counted towards the limit
	arrived time.Time
}

func (r *response) format() wire.Format { return r.body.response.Format }

// answers reports whether r, which is early, can stand for the request that the stream wants to make.
func (r *response) answers(wanted api.Request) bool {
	same := func(parameter string) bool { return r.request.Query.Get(parameter) == wanted.Query.Get(parameter) }
	return r.request.Path == wanted.Path && r.request.Lists() == wanted.Lists() &&
		same("watch") && same("continue") && (r.resumes || same("resourceVersion"))
}

// consume runs read on the stream's goroutine, and classifies its failure.
func (r *response) consume(ctx context.Context, from *source, read func(*response) (own, failure error)) error {
	if r.body == nil {
		return r.end
	}
	r.out = from.hooks
	if from.answered != nil {
		from.answered(r.body.response)
	}
	own, failure := read(r)
	if own != nil || failure == nil {
		return own
	}
	r.ahead.mu.Lock()
	buffered, end := r.buffered, r.end
	r.ahead.mu.Unlock()
	switch {
	case !buffered:
		return r.body.failure(failure)
	case end == nil || errors.Is(end, io.EOF) || errors.Is(failure, wire.ErrMalformed):
		return r.body.response.Failure(ctx, failure)
	}
	return end
}

// setPreview lets the response be read ahead. prepare is called while the stream waits for its consumer.
func (r *response) setPreview(from *source, prepare func() preview) {
	a := r.ahead
	// Without history, a new watch would not bring what this one has missed.
	renewable := !r.request.Lists() && from.next == nil && r.request.Query.Get("resourceVersion") != ""
	a.mu.Lock()
	defer a.mu.Unlock()
	a.start = func() {
		r.buffered = true
		from, preview := from.forReadingAhead(), prepare()
		a.goRead(func(ctx context.Context) {
			stop := func() {}
			if renewable {
				stop = renewAhead(ctx, from.client, r.body.watchdog)
			}
			next, more := r.readRest(preview)
			if stop(); more {
				a.readOn(ctx, from, next)
			}
		})
	}
}

// enterConsumer says that the stream gives its consumer an event or an object. change is the
// version of a watch's change, or zero.
func (r *response) enterConsumer(change ledger.Version) {
	a := r.ahead
	a.mu.Lock()
	defer a.mu.Unlock()
	if !r.buffered {
		r.body.progress()
	}
	a.lag.changed(change, a.arrived)
	a.setInConsumer()
}

// leaveConsumer says that the consumer has returned. After an error, what was read ahead does not
// follow what the stream has had.
func (r *response) leaveConsumer(err error) {
	r.ahead.leaveConsumer()
	if err != nil && !errors.Is(err, errListEnd) {
		r.ahead.stop()
	}
}

// Read is for the stream's goroutine. It returns no more than one chunk, so the event that is
// parsed next arrived with that.
func (r *response) Read(p []byte) (int, error) {
	a := r.ahead
	if r.out.NeedsFlush() {
		a.enterConsumer()
		r.out.Flush()
		a.leaveConsumer()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for r.buffered && len(r.chunks) == 0 && r.end == nil {
		if r.early && !r.request.Lists() {
			r.end = errInterrupted // The stream has caught up, and chooses its own watch.
			break
		}
		a.arrived, a.waiting = time.Time{}, true
		a.changed.Broadcast()
		a.changed.Wait()
		a.waiting = false
	}

	switch {
	case len(r.chunks) > 0:
		c := &r.chunks[0]
		n := copy(p, c.data)
		a.arrived, a.consumed = c.arrived, a.consumed+n
		if c.data = c.data[n:]; len(c.data) == 0 {
			a.hold(-c.size)
			*c, r.chunks = chunk{}, r.chunks[1:]
			a.changed.Broadcast()
		}
		return n, nil
	case r.buffered:
		return 0, r.end
	}
	a.arrived = time.Time{}
	a.mu.Unlock()
	n, err := r.body.Read(p)
	a.mu.Lock()
	a.arrived, a.consumed = r.body.arrived, a.consumed+n
	return n, err
}

// readRest reads the rest of the body into chunks, on the reading goroutine. It returns the place
// after the response, and whether to read on from there.
func (r *response) readRest(preview preview) (next place, more bool) {
	var end error
	in := readerFunc(func(p []byte) (n int, _ error) {
		if end == nil {
			if n, end = r.body.Read(p[:min(len(p), progressBytes)]); n > 0 {
				end = r.add(p[:n])
			}
		}
		if end != nil {
			return 0, end
		}
		return n, nil
	})
	next, err := preview(in, r)
	// The stream will fail at the same malformed event, and watch again from before it.
	if !next.afterLastEvent && (r.request.Lists() || !errors.Is(err, wire.ErrMalformed)) {
		_, _ = io.Copy(io.Discard, in) // The error is in end.
	}
	switch {
	case errors.Is(end, errCaughtUp):
		return next, false
	case end == nil:
		end = io.EOF
	case !errors.Is(end, io.EOF) && !errors.Is(end, errNoRoom):
		end = r.body.failure(end)
		next.failure = end
	}
	r.body.close()

	a := r.ahead
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.end != nil {
		return next, false // The stream has left before the end.
	}
	r.end = end
	a.changed.Broadcast()
	whole := err == nil && errors.Is(end, io.EOF)
	return next, !a.waiting && (whole || !r.request.Lists())
}

// add appends a chunk once there is room for it.
func (r *response) add(data []byte) error {
	c := chunk{data: bytes.Clone(data), arrived: r.body.arrived}
	c.size = cap(c.data) + chunkOverhead
	a := r.ahead
	a.mu.Lock()
	defer a.mu.Unlock()
	needed := func() bool { return a.waiting && a.current == r && len(r.chunks) == 0 }
	for !needed() && !a.hasRoom(c.size) {
		switch {
		case r.body.ctx.Err() != nil:
			return context.Cause(r.body.ctx)
		case r.request.Lists() && r.waited >= listWait:
			return errNoRoom
		}
		began := time.Now()
		a.changed.Wait()
		r.waited += time.Since(began)
	}
	caughtUp := needed() && !r.early
	a.hold(c.size)
	r.chunks = append(r.chunks, c)
	a.changed.Broadcast()
	if !r.early {
		r.body.progress() // A preview that began in the middle of a list does not parse it.
	}
	if caughtUp {
		r.buffered, a.reading, a.slowSamples = false, false, 0
		return errCaughtUp
	}
	return nil
}

// drop frees what the response holds. It needs ahead.mu.
func (r *response) drop() {
	for _, c := range r.chunks {
		r.ahead.hold(-c.size)
	}
	r.chunks = nil
}
