package proxy

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/proxy/shown"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// maxDiscoveryDelay is the longest time between two tries, if the budget allows.
	maxDiscoveryDelay = 2 * time.Second

	// checkTimeout is for a request of the proxy's own, by which it finds out whether to believe an answer.
	checkTimeout = 2 * time.Second

	// maxSelection limits the bytes of a path's names that are kept in memory.
	maxSelection = 512

	// maxDocument is how much of a document is held back. A longer one goes to the client unchecked.
	maxDocument = 16 << 20

	discoveryQueue api.Queue = "lagging discovery"
)

// documentOf reports false for /version.
func documentOf(r *http.Request) (_ shown.Document, ok bool) {
	root, rest, _ := strings.Cut(strings.Clone(strings.Trim(r.URL.Path, "/")), "/")
	doc := shown.Document{Core: root == "api", Version: rest, Aggregated: strings.Contains(r.Header.Get("Accept"), "APIGroupDiscoveryList")}
	if !doc.Core {
		doc.Group, doc.Version, _ = strings.Cut(rest, "/")
	}
	return doc, root != "version" && len(rest) <= maxSelection
}

// clientDiscovery is a client's request for a document. An API server's discovery can lag behind
// its CRDs, and a client may stop a watch, or never start it, because of one such answer. So
// the request is made again while the answer lacks a resource that the client knows of.
type clientDiscovery struct {
	clientRequest
	healer *Healer
	w      http.ResponseWriter
	r      *http.Request
	user   shown.User
	doc    shown.Document
}

func (h *Healer) serveDiscovery(w http.ResponseWriter, r *http.Request, c clientRequest) {
	doc, ok := documentOf(r)
	if !ok {
		h.serveList(w, r, c)
		return
	}
	d := &clientDiscovery{c, h, w, r, userOf(&c), doc}
	began := time.Now()
	answer := d.ask(r.Context())
	ctx, cancel := context.WithTimeout(r.Context(), discoveryWait(r, began))
	defer cancel()
	d.learnResources(ctx, answer)
	answer = d.outlastLag(ctx, answer)
	if etag := r.Header.Get("If-None-Match"); answer.code == http.StatusOK && etag != "" && etag == answer.header.Get("ETag") {
		answer.code, answer.body = http.StatusNotModified, nil
	}
	answer.send()
}

// outlastLag returns the first answer that lacks nothing, or the last if the time is up.
func (d *clientDiscovery) outlastLag(ctx context.Context, answer *heldAnswer) *heldAnswer {
	missing := d.contradiction(ctx, answer)
	if missing == nil {
		return answer
	}
	log := d.healer.config.Logger.With("resource", missing.Selection.Resource.GroupResource().String(), "path", d.r.URL.Path)
	log.Info("discovery lacks a resource that exists; asking again")
	for tries := 1; missing != nil; tries++ {
		next := d.askAgain(ctx, answer, tries, missing.Since)
		if next == nil {
			if d.r.Context().Err() == nil {
				log.Warn("discovery still lacks a resource that exists; the client gets that answer")
			}
			return answer
		}
		answer, missing = next, d.contradiction(ctx, next)
	}
	d.healer.client.Budget().Release(discoveryQueue)
	return answer
}

// discoveryWait leaves time to answer before the client gives up.
func discoveryWait(r *http.Request, began time.Time) time.Duration {
	wait := shown.MaxWait
	if timeout, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && timeout > 0 {
		wait = min(wait, timeout-timeout/5-time.Since(began))
	}
	if deadline, ok := r.Context().Deadline(); ok {
		left := time.Until(deadline)
		wait = min(wait, left-left/5)
	}
	return wait
}

// ask leaves out the client's ETag if the document that it names has yet to be checked.
func (d *clientDiscovery) ask(ctx context.Context) *heldAnswer {
	r := d.r.Clone(ctx)
	serve := func() *heldAnswer {
		answer := &heldAnswer{w: d.w, header: http.Header{}}
		d.healer.serveList(answer, r, d.clientRequest)
		return answer
	}
	if etag := r.Header.Get("If-None-Match"); etag != "" && !d.healer.shown.Unverified(d.user, d.doc, etag) {
		// The client may be shown a resource meanwhile.
		if answer := serve(); answer.code != http.StatusNotModified || !d.healer.shown.Unverified(d.user, d.doc, etag) {
			return answer
		}
	}
	r.Header.Del("If-None-Match")
	return serve()
}

// askAgain returns nil if the time is up first.
func (d *clientDiscovery) askAgain(ctx context.Context, last *heldAnswer, tries int, since time.Time) *heldAnswer {
	ctx, cancel := context.WithDeadline(ctx, since.Add(shown.MaxWait))
	defer cancel()
	client := d.healer.client
	delay := max(backoff.Delay(tries, maxDiscoveryDelay), backoff.RetryAfter(last.header))
	if deadline, _ := ctx.Deadline(); delay >= time.Until(deadline) || backoff.Sleep(ctx, delay) != nil || client.Budget().Wait(ctx, discoveryQueue) != nil {
		return nil
	}
	if tries > 2 {
		client.Redial(2 * maxDiscoveryDelay) // Another API server may be up to date.
	}
	if answer := d.ask(ctx); ctx.Err() == nil || answer.sent {
		return answer
	}
	return nil
}

// contradiction returns a resource that exists, that the client knows of, and that the answer lacks, or nil.
func (d *clientDiscovery) contradiction(ctx context.Context, answer *heldAnswer) *shown.Missing {
	if answer.sent || !d.healer.shown.Unverified(d.user, d.doc, "") {
		return nil
	}
	// A group that is absent, or whose discovery fails, has no resources for a client.
	var listed discovery.Answer
	understood := !d.doc.IsRoot() && (answer.code == http.StatusNotFound || answer.code >= http.StatusInternalServerError)
	if answer.code == http.StatusOK {
		listed, understood = discovery.ParseAnswer(answer.body)
	}
	if !understood {
		return nil
	}
	return d.healer.shown.Contradiction(ctx, d.user, d.doc, listed, answer.header.Get("ETag"), d.check)
}

// check is a [shown.Check] with the rights of the client's user. It trusts a CRD more than a 404, since the
// server that lags may not serve the resource either.
func (d *clientDiscovery) check(ctx context.Context, m *shown.Missing) (versions []string, err error) {
	client, probe := d.healer.client, m.Selection
	probe.Media, probe.Extra.Header = api.JSON, d.selection.Extra.Header
	versions = m.Versions // if the server does not say
	if !m.HasCRD {
		client.Budget().Spend()
		err = client.Get(ctx, probe.Probe().List(1, ""), checkTimeout, func(*api.Response) error { return nil })
		if err == nil || ctx.Err() != nil || api.CauseOf(err) == api.Throttled {
			return versions, err
		}
		versions = slices.DeleteFunc(slices.Clone(versions), func(v string) bool { return v == probe.Resource.Version })
		if api.CauseOf(err) != api.NotFound {
			return versions, err
		}
	}
	crd, err := d.healer.readCRD(ctx, &probe)
	if err != nil {
		return versions, err
	}
	return crd.Versions, nil
}

// heldAnswer is a ResponseWriter that keeps an answer from the client until send is called.
type heldAnswer struct {
	w      http.ResponseWriter
	header http.Header
	code   int
	body   []byte
	sent   bool // the client has a part
}

func (a *heldAnswer) Header() http.Header  { return a.header }
func (a *heldAnswer) WriteHeader(code int) { a.code = code }

func (a *heldAnswer) Write(p []byte) (int, error) {
	if a.body = append(a.body, p...); a.sent || len(a.body) > maxDocument {
		a.send()
	}
	return len(p), nil
}

func (a *heldAnswer) send() {
	if !a.sent {
		a.sent = true
		copyHeader(a.w.Header(), a.header)
		a.w.WriteHeader(a.code)
	}
	if len(a.body) > 0 {
		_, _ = a.w.Write(a.body) // It fails only if the client has gone.
	}
	a.body = nil
}
