package faults

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// An exchange is one request and its response. Only its handler's goroutine touches it.
type exchange struct {
	proxy  *Proxy
	conn   *conn
	w      http.ResponseWriter
	client *http.Request // as it came
	out    *http.Request // as it goes to the server
	cancel func()        // lets go of the server
	record Request

	forwarded bool
	muted     bool                // events are discarded as they arrive
	met       map[*Injection]bool // the faults that have had their turn at the response
	codec     frame.Codec         // nil if the response is neither JSON nor protobuf
	position  string              // where a watch could resume; empty during initial events

	// The stages at which faults attach, in the order that a response passes them.
	rewrites []func(body []byte) []byte        // whole bodies, before the headers are sent
	edits    []func(frame.Event) []frame.Event // a watch's events
	sink     sink                              // bytes, an event at a time
	delivery sink                              // bytes, in any pieces and at any time
}

// An ending is the error that ends an exchange.
type ending struct {
	by     Side
	abrupt bool // reset the stream rather than finish it
}

func (e ending) Error() string { return "ended by " + string(e.by) }

var (
	errFinished = ending{by: ByFault}
	errAborted  = ending{by: ByFault, abrupt: true}
	errGone     = ending{by: ByClient, abrupt: true}
	errBroken   = ending{by: ByServer, abrupt: true}
)

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect || !strings.HasPrefix(r.URL.Path, "/") || slices.Contains(strings.Split(r.URL.Path, "/"), "..") {
		http.Error(w, "the fault proxy forwards only paths of its own API server", http.StatusBadRequest)
		return
	}
	if !p.enter() {
		panic(http.ErrAbortHandler)
	}
	defer p.running.Done()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	x := &exchange{
		proxy: p, conn: connOf(ctx), w: w, client: r, out: p.upstream.address(ctx, r), cancel: cancel,
		record: describe(r), met: map[*Injection]bool{},
	}
	x.sink, x.delivery = func(p piece) error { return x.delivery(p) }, x.write
	x.record.Connection = x.conn.number
	p.journal.begin(&x.record)
	end := x.conclude(x.run())
	p.journal.end(x.record, end.by)
	if end.abrupt {
		panic(http.ErrAbortHandler)
	}
}

func (x *exchange) run() error {
	if err := x.holdIfSilenced(); err != nil {
		return err
	}
	injections, _ := x.proxy.active()
	for _, in := range injections {
		if in.fault.onRequest != nil && x.isAimOf(in) {
			if err := in.fault.onRequest(x, in); err != nil {
				return err
			}
		}
	}
	x.forwarded = true
	if x.isUpgrade() {
		return x.upgrade()
	}
	return x.relay()
}

// conclude lets out what the stages still hold, and works out who ended the exchange.
func (x *exchange) conclude(err error) ending {
	end := ending{by: ByServer}
	errors.As(err, &end)
	if !end.abrupt && !x.isUpgrade() {
		errors.As(x.sink(piece{last: true}), &end)
	} else if x.client.Context().Err() == nil {
		errors.As(x.holdIfSilenced(), &end)
	}
	if !end.abrupt {
		return end
	}
	if breaker := x.conn.breaker.Load(); breaker != nil {
		x.blame(breaker)
		return errAborted
	}
	switch {
	case isClosed(x.proxy.closed):
		end.by = ByClose
	case end.by == ByServer && x.client.Context().Err() != nil:
		end.by = ByClient
	}
	return end
}

func (x *exchange) isUpgrade() bool { return x.client.Header.Get("Upgrade") != "" }

// ask changes the query that goes to the server.
func (x *exchange) ask(edit func(url.Values)) {
	query := x.out.URL.Query()
	edit(query)
	x.out.URL.RawQuery = query.Encode()
}

func (x *exchange) isAimOf(in *Injection) bool {
	return (in.fault.hits == nil || in.fault.hits(x.record)) && in.rules.match(x.record)
}

// meet gives each fault that has not had it its turn at the response. The channel
// is closed when it should be called again.
func (x *exchange) meet() (<-chan struct{}, error) {
	injections, changed := x.proxy.active()
	if x.record.Status != http.StatusOK {
		return changed, nil
	}
	for _, in := range injections {
		if x.met[in] {
			continue
		}
		x.met[in] = true
		if in.rules.interrupt && isWatch(x.record) && in.finds(x) && in.rules.match(x.record) {
			return nil, errFinished
		}
		if in.fault.onResponse != nil && x.isAimOf(in) {
			if err := in.fault.onResponse(x, in); err != nil {
				return nil, err
			}
		}
	}
	return changed, nil
}

// fire reports whether the fault may do its harm, and if so records that it did.
func (x *exchange) fire(in *Injection) bool {
	if !in.claim() {
		return false
	}
	x.blame(in)
	return true
}

func (x *exchange) blame(in *Injection) {
	if slices.Contains(x.record.Faults, in.fault.name) {
		return
	}
	if x.record.Faults == nil {
		x.record.FaultAt = time.Now()
	}
	x.record.Faults = append(slices.Clip(x.record.Faults), in.fault.name)
	x.proxy.journal.update(x.record)
}

// hang sends nothing more until the client gives up.
func (x *exchange) hang() error {
	x.cancel()
	if !x.forwarded {
		// An HTTP/1.1 server notices a closed connection only once the body has been read.
		_, _ = io.Copy(io.Discard, x.client.Body)
	}
	<-x.client.Context().Done()
	return errGone
}

// holdIfSilenced hangs if a fault has hit the whole connection, through this request or another.
func (x *exchange) holdIfSilenced() error {
	silencer := x.conn.silencer.Load()
	if silencer == nil {
		return nil
	}
	x.blame(silencer)
	return x.hang()
}

func (x *exchange) writeHeader(code int, header http.Header) error {
	if err := x.holdIfSilenced(); err != nil {
		return err
	}
	maps.Copy(x.w.Header(), header)
	x.w.WriteHeader(code)
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	x.record.Status, x.record.RetryAfter = code, time.Duration(seconds)*time.Second
	x.proxy.journal.update(x.record)
	return x.flush()
}

// answer responds in the server's place.
func (x *exchange) answer(code int, header http.Header, body []byte) error {
	if err := x.writeHeader(code, header); err != nil {
		return err
	}
	if err := x.sink(piece{data: body}); err != nil {
		return err
	}
	return errFinished
}

func (x *exchange) flush() error {
	if http.NewResponseController(x.w).Flush() != nil {
		return errGone
	}
	return nil
}
