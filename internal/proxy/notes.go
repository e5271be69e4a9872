package proxy

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"strings"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/proxy/shown"
)

const crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

func userOf(c *clientRequest) shown.User { return sha256.Sum256([]byte(c.scope().user)) }

// noteServed is called when the server has accepted a list or a watch.
func (h *Healer) noteServed(c *clientRequest) { h.shown.Served(userOf(c), &c.selection) }

// noteObject is called with each object that a client gets in a list or a watch.
func (h *Healer) noteObject(c *clientRequest, o *wire.Object, deleted bool) {
	if resourceOf(c) == leases && !deleted {
		h.noteLease(c, o)
	}
	if !discovery.IsCRDs(resourceOf(c)) {
		return
	}
	var crd discovery.CRD
	if !deleted {
		crd = discovery.ParseCRD(o.Body)
	}
	h.shown.Defined(userOf(c), string(o.Name), crd, c.verb == watch)
}

// noteAnswer is called with the answer to each request that is passed on, before the client gets it.
// It reads the answers that hold one CRD, and leaves them as they were.
func (h *Healer) noteAnswer(r *http.Request, path string, resp *http.Response) {
	h.noteLock(r, resp)
	rest, ok := strings.CutPrefix(path, crdsPath)
	name, _, _ := strings.Cut(strings.TrimPrefix(rest, "/"), "/")
	if !ok || name == "" && r.Method != http.MethodPost || resp.StatusCode/100 != 2 || r.URL.Query().Has("dryRun") {
		return
	}
	var crd discovery.CRD
	if r.Method != http.MethodDelete {
		crd = discovery.ParseCRD(peekBody(resp))
	}
	if name = cmp.Or(crd.Name, name); name != "" {
		var c clientRequest
		c.selection.Extra.Header = identity(r.Header)
		h.identify(&c, r)
		h.shown.Defined(userOf(&c), name, crd, false)
	}
}

// notingTransport calls [Healer.noteAnswer] for the forwarder.
type notingTransport struct {
	healer *Healer
	next   http.RoundTripper
}

func (t notingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(r)
	if err == nil {
		t.healer.noteAnswer(r, r.URL.Path, resp)
	}
	return resp, err
}
