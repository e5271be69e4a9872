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
	"github.com/steadywatch/steadywatch/internal/support/channel"
	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// An exchange is one request and its response. Only its handler's goroutine touches it.
type exchange struct {
	proxy  *Proxy
	conn   *conn
	w      http.ResponseWriter
	socket *wswatch.Socket // of a watch over a WebSocket, which goes to the server as a plain one
	client *http.Request   // as it came
	out    *http.Request   // as it goes to the server
	cancel func()          // cancels the request to the server
	record Request

	forwarded bool
	muted     bool                // events are discarded as they arrive
	applied   map[*Injection]bool // the faults that were already applied to the response
	codec     frame.Codec         // nil if the response is neither JSON nor protobuf
	position  string              // where a watch could resume; empty during initial events

	// The stages at which faults attach, in the order that a response passes them.
	rewrites []func(body []byte) []byte        // whole bodies, before the headers are sent
	edits    []func(frame.Event) []frame.Event // a watch's events
	stage    stage                             // bytes, an event at a time
	delivery stage                             // bytes, in any pieces and at any time
}

// An endError is the error that ends an exchange.
type endError struct {
	by     Side
	abrupt bool // reset the stream rather than finish it
}

func (e endError) Error() string { return "ended by " + string(e.by) }

var (
	errFinished     = endError{by: ByFault}
	errAborted      = endError{by: ByFault, abrupt: true}
	errClientGone   = endError{by: ByClient, abrupt: true}
	errServerBroken = endError{by: ByServer, abrupt: true}
)

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect || !strings.HasPrefix(r.URL.Path, "/") || slices.Contains(strings.Split(r.URL.Path, "/"), "..") {
		http.Error(w, "the fault proxy forwards only paths of its own API server", http.StatusBadRequest)
		return
	}
	if !p.addTask() {
		panic(http.ErrAbortHandler)
	}
	defer p.running.Done()
	x := &exchange{proxy: p, conn: connOf(r.Context()), w: w, client: r, record: describe(r), applied: map[*Injection]bool{}}
	if x.record.WebSocket {
		x.prepareSocket()
	}
	ctx, cancel := context.WithCancel(x.client.Context())
	defer cancel()
	x.out, x.cancel = p.upstream.address(ctx, x.client), cancel
	if x.socket != nil {
		wswatch.RemoveHandshake(x.out.Header)
	}
	x.stage, x.delivery = func(p piece) error { return x.delivery(p) }, x.write
	x.record.Connection = x.conn.number
	p.requestLog.begin(&x.record)
	end := x.finish(x.run())
	p.requestLog.end(x.record, end.by)
	if x.socket != nil {
		x.closeSocket(end)
	}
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
		if in.fault.onRequest != nil && x.isTargetOf(in) {
			if err := in.fault.onRequest(x, in); err != nil {
				return err
			}
		}
	}
	x.forwarded = true
	if x.isUpgrade() {
		return x.upgrade()
	}
	return x.forward()
}

// finish writes what the stages still hold, and decides who ended the exchange.
func (x *exchange) finish(err error) endError {
	end := endError{by: ByServer}
	errors.As(err, &end)
	if !end.abrupt && !x.isUpgrade() {
		errors.As(x.stage(piece{last: true}), &end)
	} else if x.client.Context().Err() == nil {
		errors.As(x.holdIfSilenced(), &end)
	}
	if !end.abrupt {
		return end
	}
	if resetBy := x.conn.resetBy.Load(); resetBy != nil {
		x.recordFault(resetBy)
		return errAborted
	}
	switch {
	case channel.IsClosed(x.proxy.closed):
		end.by = ByClose
	case end.by == ByServer && x.client.Context().Err() != nil:
		end.by = ByClient
	}
	return end
}

// isUpgrade reports whether the request asks for a protocol that the proxy passes on unread.
func (x *exchange) isUpgrade() bool {
	if isWatch(x.record) {
		return x.record.WebSocket && x.socket == nil
	}
	return x.client.Header.Get("Upgrade") != ""
}

// editQuery changes the query that goes to the server.
func (x *exchange) editQuery(edit func(url.Values)) {
	query := x.out.URL.Query()
	edit(query)
	x.out.URL.RawQuery = query.Encode()
}

func (x *exchange) isTargetOf(in *Injection) bool {
	return (in.fault.hits == nil || in.fault.hits(x.record)) && in.rules.match(x.record)
}

// applyFaults applies each new fault to the response. The channel
// is closed when it should be called again.
func (x *exchange) applyFaults() (<-chan struct{}, error) {
	injections, changed := x.proxy.active()
	if !x.record.Accepted() {
		return changed, nil
	}
	for _, in := range injections {
		if x.applied[in] {
			continue
		}
		x.applied[in] = true
		if in.rules.interrupt && isWatch(x.record) && in.startedAfter(x) && in.rules.match(x.record) {
			return nil, errFinished
		}
		if in.fault.onResponse != nil && x.isTargetOf(in) {
			if err := in.fault.onResponse(x, in); err != nil {
				return nil, err
			}
		}
	}
	return changed, nil
}

// fire reports whether the fault may act, and if so records that it did.
func (x *exchange) fire(in *Injection) bool {
	if !in.tryFire() {
		return false
	}
	x.recordFault(in)
	return true
}

func (x *exchange) recordFault(in *Injection) {
	if slices.Contains(x.record.Faults, in.fault.name) {
		return
	}
	if x.record.Faults == nil {
		x.record.FaultAt = time.Now()
	}
	x.record.Faults = append(slices.Clip(x.record.Faults), in.fault.name)
	x.proxy.requestLog.update(x.record)
}

// hang sends nothing more until the client gives up.
func (x *exchange) hang() error {
	x.cancel()
	if !x.forwarded {
		// An HTTP/1.1 server notices a closed connection only once the body has been read.
		_, _ = io.Copy(io.Discard, x.client.Body)
	}
	<-x.client.Context().Done()
	return errClientGone
}

// holdIfSilenced hangs if a fault has hit the whole connection, through this request or another.
func (x *exchange) holdIfSilenced() error {
	silencedBy := x.conn.silencedBy.Load()
	if silencedBy == nil {
		return nil
	}
	x.recordFault(silencedBy)
	return x.hang()
}

func (x *exchange) writeHeader(code int, header http.Header) error {
	if err := x.holdIfSilenced(); err != nil {
		return err
	}
	if x.socket != nil && code == http.StatusOK {
		x.record.Status = http.StatusSwitchingProtocols
		x.proxy.requestLog.update(x.record)
		x.socket.Accept()
		return nil
	}
	maps.Copy(x.w.Header(), header)
	x.w.WriteHeader(code)
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	x.record.Status, x.record.RetryAfter = code, time.Duration(seconds)*time.Second
	x.proxy.requestLog.update(x.record)
	return x.flush()
}

// answer responds in the server's place.
func (x *exchange) answer(code int, header http.Header, body []byte) error {
	if err := x.writeHeader(code, header); err != nil {
		return err
	}
	if err := x.stage(piece{data: body}); err != nil {
		return err
	}
	return errFinished
}

func (x *exchange) flush() error {
	if http.NewResponseController(x.w).Flush() != nil {
		return errClientGone
	}
	return nil
}
