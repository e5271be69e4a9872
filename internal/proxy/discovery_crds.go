package proxy

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"net/http"
	"strings"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// maxCRD is how much of an answer is read to find a CRD in it.
const maxCRD = 16 << 20

// noteObject is called with each object that a client gets in a list or a watch.
func (h *Healer) noteObject(c *clientRequest, o *wire.Object, deleted bool) {
	if !discovery.IsCRDs(resourceOf(c)) {
		return
	}
	var crd discovery.CRD
	if !deleted {
		crd = discovery.ParseCRD(o.Body)
	}
	h.shown.defined(userOf(c), string(o.Name), crd, c.verb == watch)
}

// noteAnswer is called with the answer to each request that is passed on, before the client gets it.
// It reads the answers that hold one CRD, and leaves them as they were.
func (h *Healer) noteAnswer(r *http.Request, path string, resp *http.Response) {
	h.detector.observeLock(r, resp)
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
		h.shown.defined(userOf(&c), name, crd, false)
	}
}

// peekBody returns what it can read of a body, without compression. The body can be read again.
func peekBody(resp *http.Response) []byte {
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxCRD))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), rest), resp.Body}

	if plain, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		body, _ = io.ReadAll(io.LimitReader(plain, maxCRD)) // The client will find the same damage.
	}
	return body
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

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
