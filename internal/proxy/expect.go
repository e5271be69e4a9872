package proxy

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/proxy/abandon"
	"github.com/steadywatch/steadywatch/internal/proxy/standby"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

var leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}

// startDetector begins to look for the watches that the client should have open.
func (h *Healer) startDetector() {
	h.detector = abandon.New(abandon.Config{
		After: h.config.AbandonAfter, CheckTimeout: h.config.MaxSilence / 3,
		Client: h.client, Discovery: h.discovery, Counters: &h.counters, Logger: h.config.Logger,
		Explain: h.unprotected.explain, Hidden: h.shown.Hidden,
	})
	h.election = standby.New(h.config.Logger, h.detector.StandBy)
	h.tasks.Go(func() { h.detector.Run(h.ctx) })
	h.tasks.Go(func() { h.unprotected.awaitFirstRequest(h.ctx) })
	for _, q := range h.config.Expect {
		searched := make(chan struct{})
		h.firstSearches = append(h.firstSearches, searched)
		h.tasks.Go(func() { h.awaitExpected(h.ctx, q, sync.OnceFunc(func() { close(searched) })) })
	}
}

func (h *Healer) hasExpectations() bool { return len(h.config.Expect) > 0 }

// awaitExpected waits for an expected resource, and from then on expects its watch. It calls searched
// after each search.
func (h *Healer) awaitExpected(ctx context.Context, q discovery.Query, searched func()) {
	defer searched()
	var found func() // nil until it has been reported as not found
	finder := h.discovery.Finder(q, discovery.Type{}, api.Selection{}, func() []string { return nil })
	for ctx.Err() == nil {
		r, err := finder.Find(ctx)
		if err == nil {
			// A client that starts while discovery lags has been shown nothing yet.
			for _, caller := range []string{"", ownCaller} {
				h.noteServed(&clientRequest{selection: api.Selection{Resource: r}, caller: caller})
			}
			if h.detector.Expect(r); found != nil {
				found()
			}
			return
		}
		searched()
		if ctx.Err() == nil && api.CauseOf(err) != api.Unreachable && found == nil {
			found = h.unprotected.begin(notFound, stream.Status{Name: q.String(), Err: fmt.Errorf("the expected resource is not found yet: %w", err)})
			h.config.Logger.Warn("expected resource is not found yet", "resource", q.String(), "error", err)
		}
		_ = backoff.Sleep(ctx, 100*time.Millisecond) // The loop ends with ctx.
	}
}

// Abandonments is signalled when an expected watch is abandoned, and a restart may help.
func (h *Healer) Abandonments() <-chan struct{} { return h.detector.Restarts() }

// ForgetClient is for a client that has been started again.
func (h *Healer) ForgetClient() { h.detector.Restarted() }

// noteRequest is called for each request that gets through.
func (h *Healer) noteRequest() {
	if first := h.unprotected.requestCame(); first {
		h.detector.FirstRequest()
	}
}

func (c *clientRequest) tracked() abandon.Request {
	return abandon.Request{Selection: c.selection, MetadataOnly: c.shape == metadata, Version: c.version, NextPage: c.token != "", Size: c.size}
}

// serveTrackedList is [Healer.serveList], and tells the detector.
func (h *Healer) serveTrackedList(w http.ResponseWriter, r *http.Request, c clientRequest) {
	var begun, finished int // A list that is cut has only the first status.
	listed := h.detector.Listing(c.tracked())
	defer func() { listed(finished) }()
	h.serveList(statusWriter{w, func(code int) { begun = code }}, r, c)
	finished = begun
}

// trackWatch tells the detector of a watch whose answer is written to the result.
func (h *Healer) trackWatch(w http.ResponseWriter, c *clientRequest) (_ http.ResponseWriter, ended func()) {
	c.attempt = h.detector.Watching(c.tracked())
	return statusWriter{w, c.attempt.Answered}, c.attempt.End
}

// noteLock is called with the answer to each request that is passed on.
func (h *Healer) noteLock(r *http.Request, resp *http.Response) {
	if h.hasExpectations() {
		h.election.Answered(r.Method, r.URL.Path, resp.StatusCode, func() []byte { return peekBody(resp) })
	}
}

// noteLease is called with each Lease that a client gets in a list or a watch.
func (h *Healer) noteLease(c *clientRequest, o *wire.Object) {
	if h.hasExpectations() && strings.HasPrefix(c.selection.Fields, "metadata.name=") {
		h.election.LeaseChanged(string(o.Namespace), o.Body)
	}
}
