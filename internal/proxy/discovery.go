package proxy

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// maxDiscoveryWait is how long discovery is asked again for one request, and for one resource.
	// client-go waits for 32 s.
	// https://github.com/kubernetes/client-go/blob/v0.34.0/discovery/discovery_client.go#L57
	maxDiscoveryWait = 25 * time.Second

	// maxDiscoveryDelay is the longest time between two tries, if the budget allows.
	maxDiscoveryDelay = 2 * time.Second

	// A check asks the server whether a resource that discovery lacks is still there.
	checkTimeout = 2 * time.Second
	checkLasts   = 5 * time.Second

	// maxChecks is how many checks in a row may show that discovery is right. The other resources that
	// it lacks then count as deleted too.
	maxChecks = 4

	// maxDocument is how much of a document is held back. A longer one goes to the client unchecked.
	maxDocument = 16 << 20

	discoveryQueue api.Queue = "lagging discovery"
)

// document names one of the documents of discovery.
type document struct {
	core           bool // it is under /api
	group, version string
	aggregated     bool
}

// documentOf reports false for /version.
func documentOf(r *http.Request) (_ document, ok bool) {
	root, rest, _ := strings.Cut(strings.Clone(strings.Trim(r.URL.Path, "/")), "/")
	doc := document{core: root == "api", version: rest, aggregated: strings.Contains(r.Header.Get("Accept"), "APIGroupDiscoveryList")}
	if !doc.core {
		doc.group, doc.version, _ = strings.Cut(rest, "/")
	}
	return doc, root != "version" && len(rest) <= maxSelection
}

func (d document) isRoot() bool { return d.group == "" && d.version == "" }

func (d document) covers(group string) bool {
	return d.core == (group == "") && (d.group == "" || d.group == group)
}

// clientDiscovery is a client's request for a document. An API server's discovery can lag behind
// its CRDs, and a client may stop a watch, or never start it, because of one such answer. So
// the request is made again while the answer lacks a resource that the client knows of.
type clientDiscovery struct {
	clientRequest
	healer *Healer
	w      http.ResponseWriter
	r      *http.Request
	user   userID
	doc    document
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
	for tries := 1; ; tries++ {
		missing, ok := d.contradiction(ctx, answer)
		if !ok {
			if tries > 1 {
				h.client.Budget().Release(discoveryQueue)
			}
			break
		}
		if tries == 1 {
			h.config.Logger.Info("discovery lacks a resource that exists; asking again", "resource", missing.key.resource.String(), "path", r.URL.Path)
		}
		next := d.askAgain(ctx, answer, tries, missing.missingSince)
		if next == nil {
			if r.Context().Err() == nil {
				h.config.Logger.Warn("discovery still lacks a resource that exists; the client gets that answer", "resource", missing.key.resource.String(), "path", r.URL.Path)
			}
			break
		}
		answer = next
	}
	if etag := r.Header.Get("If-None-Match"); answer.code == http.StatusOK && etag != "" && etag == answer.header.Get("ETag") {
		answer.code, answer.body = http.StatusNotModified, nil
	}
	answer.send()
}

// discoveryWait leaves time to answer before the client gives up.
func discoveryWait(r *http.Request, began time.Time) time.Duration {
	wait := maxDiscoveryWait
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
	if etag := r.Header.Get("If-None-Match"); etag != "" && !d.healer.shown.unverified(d.user, d.doc, etag) {
		// The client may be shown a resource meanwhile.
		if answer := serve(); answer.code != http.StatusNotModified || !d.healer.shown.unverified(d.user, d.doc, etag) {
			return answer
		}
	}
	r.Header.Del("If-None-Match")
	return serve()
}

// askAgain returns nil if the time is up first.
func (d *clientDiscovery) askAgain(ctx context.Context, last *heldAnswer, tries int, since time.Time) *heldAnswer {
	ctx, cancel := context.WithDeadline(ctx, since.Add(maxDiscoveryWait))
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

// contradiction returns a resource that exists, that the client knows of, and that the answer lacks.
func (d *clientDiscovery) contradiction(ctx context.Context, answer *heldAnswer) (_ missingResource, found bool) {
	shown := &d.healer.shown
	if answer.sent || !shown.unverified(d.user, d.doc, "") {
		return missingResource{}, false
	}
	// A group that is absent, or whose discovery fails, has no resources for a client.
	var listed discovery.Answer
	understood := !d.doc.isRoot() && (answer.code == http.StatusNotFound || answer.code >= http.StatusInternalServerError)
	if answer.code == http.StatusOK {
		listed, understood = discovery.ParseAnswer(answer.body)
	}
	for checks := 0; understood; checks++ {
		missing := shown.missing(d.user, d.doc, listed, answer.header.Get("ETag"))
		switch {
		case len(missing) == 0:
			return missingResource{}, false
		case ctx.Err() != nil, !shown.beginCheck(&missing[0]):
			return missing[0], true
		case checks < maxChecks:
			versions, err := d.check(ctx, &missing[0])
			shown.endCheck(&missing[0], versions, api.RetryAfter(err))
		default:
			for _, m := range missing {
				shown.endCheck(&m, nil, 0)
			}
			understood = false
		}
	}
	return missingResource{}, false
}

// check returns the versions at which a resource exists, as far as the client's user can find out. It
// trusts a CRD more than a 404, since the server that lags may not serve the resource either.
func (d *clientDiscovery) check(ctx context.Context, m *missingResource) (versions []string, err error) {
	client, header := d.healer.client, d.selection.Extra.Header
	versions = m.versions // if the server does not say
	if !m.crd {
		client.Budget().Spend()
		probe := api.Selection{Namespace: m.namespace, Labels: m.labels, Fields: m.fields, Media: api.JSON, Extra: api.Extra{Header: header}}
		probe.Resource.GroupVersionResource = m.key.resource.WithVersion(m.version)
		err = client.Get(ctx, probe.Probe().List(1, ""), checkTimeout, func(*api.Response) error { return nil })
		if err == nil || ctx.Err() != nil || api.CauseOf(err) == api.Throttled {
			return versions, err
		}
		versions = slices.DeleteFunc(slices.Clone(versions), func(v string) bool { return v == m.version })
		if api.CauseOf(err) != api.NotFound {
			return versions, err
		}
	}
	client.Budget().Spend()
	crd, err := d.healer.discovery.ReadCRD(ctx, m.key.resource, header, checkTimeout)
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
