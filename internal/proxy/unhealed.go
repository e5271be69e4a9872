package proxy

import (
	"bufio"
	"net"
	"net/http"
)

// unhealedCause says why a watch goes to the server as it is. It is the value of a metric's label.
type unhealedCause string

const (
	unsupportedQuery    unhealedCause = "query"
	unsupportedEncoding unhealedCause = "encoding"
	unsupportedUpgrade  unhealedCause = "upgrade"
	unorderedVersion    unhealedCause = "version"
	listRefused         unhealedCause = "list-refused"
	otherCredentials    unhealedCause = "credentials"
)

// reportUnhealed notes a watch that the server has accepted and that is not healed, until ended
// is called.
func (h *Healer) reportUnhealed(c *clientRequest, cause unhealedCause) (ended func()) {
	h.config.Logger.Debug("watch is not healed", "stream", c.name(), "cause", cause)
	return func() {}
}

// forwardWatch passes a watch on as it is, and reports it if the server accepts it.
func (h *Healer) forwardWatch(w http.ResponseWriter, r *http.Request, c *clientRequest, cause unhealedCause) {
	ended := func() {}
	defer func() { ended() }()
	h.forwarder.ServeHTTP(acceptWriter{w, func() { ended = h.reportUnhealed(c, cause) }}, r)
}

// acceptWriter calls accepted if the answer is a 200, or a change of protocol.
type acceptWriter struct {
	http.ResponseWriter
	accepted func()
}

func (w acceptWriter) WriteHeader(code int) {
	if code == http.StatusOK {
		w.accepted()
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w acceptWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.accepted()
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w acceptWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
