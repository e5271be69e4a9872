package proxy

import (
	"errors"
	"net/http"
	"sync"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// The causes for which a watch goes to the server as it is.
const (
	unsupportedQuery    unprotectedCause = "query"
	unsupportedEncoding unprotectedCause = "encoding"
	unsupportedTable    unprotectedCause = "table"
	unsupportedUpgrade  unprotectedCause = "upgrade"
	unorderedVersion    unprotectedCause = "version"
	listRefused         unprotectedCause = "list-refused"
	noWatchVerb         unprotectedCause = "no-watch-verb"
	otherCredentials    unprotectedCause = "credentials"
)

var unhealedReasons = map[unprotectedCause]string{
	unsupportedQuery:    "it has parameters that cannot be healed, such as continue, or sendInitialEvents=false with no version",
	unsupportedEncoding: "it accepts neither JSON nor protobuf as its first choice",
	unsupportedTable:    "it is a streaming list of Tables, or has includeObject=None",
	unsupportedUpgrade:  "its WebSocket has an unusual handshake, or is made by client-go's transport in this process",
	unorderedVersion:    "its resourceVersion is not a number, and did not come through the proxy",
	listRefused:         "the server refuses the list that healing needs; grant the verb list",
	noWatchVerb:         "it goes to an aggregated API that does not offer the verb watch",
	otherCredentials:    "it has other credentials, or another server, than the Healer; give it a Healer of its own",
}

// whyUnhealed returns the cause for a watch that serveWatch has not served.
func whyUnhealed(r *http.Request, c *clientRequest) unprotectedCause {
	_, _, understood := negotiate(r.Header.Get("Accept"), watch)
	switch {
	case nextDials(r), wswatch.Requested(r.Header) && !wswatch.Valid(r.Header):
		return unsupportedUpgrade
	case c.supported && c.version != "":
		return unorderedVersion
	case c.supported:
		return listRefused
	case !understood:
		return unsupportedEncoding
	case r.URL.Query().Get("includeObject") == "None", c.shape == tables && c.initialEvents:
		return unsupportedTable
	}
	return unsupportedQuery
}

// asWatch reads a request as leniently as the server does, and reports whether it is a watch.
func asWatch(r *http.Request, path string) (c clientRequest, ok bool) {
	c.size = sizeOf(r)
	c.parsePath(path, isSet(r.URL.Query(), "watch"))
	return c, r.Method == http.MethodGet && c.verb == watch
}

// passOn forwards a request that parse has not understood.
func (h *Healer) passOn(w http.ResponseWriter, r *http.Request) {
	c, ok := asWatch(r, r.URL.Path)
	if !ok {
		h.forwarder.ServeHTTP(w, r)
		return
	}
	c.selection.Extra.Header = identity(r.Header)
	h.identify(&c, r)
	w, ended := h.trackWatch(w, &c)
	defer ended()
	h.forwardWatch(w, r, &c, whyUnhealed(r, &c))
}

// forwardWatch passes a watch on as it is, and reports it if the server accepts it.
func (h *Healer) forwardWatch(w http.ResponseWriter, r *http.Request, c *clientRequest, cause unprotectedCause) {
	ended := func() {}
	defer func() { ended() }()
	h.forwarder.ServeHTTP(statusWriter{w, func(code int) {
		if accepts(code) {
			ended = h.reportUnhealed(c, cause)
		}
	}}, r)
}

func accepts(code int) bool { return code == http.StatusOK || code == http.StatusSwitchingProtocols }

// passOn is [Healer.passOn] for a client in this process. foreign says that the request has other
// credentials than the Healer's.
func (t *transport) passOn(r *http.Request, path string, foreign bool) (resp *http.Response, err error) {
	h, cause := t.healer, otherCredentials
	c, ok := asWatch(r, path)
	if ok && !foreign {
		cause = whyUnhealed(r, &c) // The next transport may remove headers.
	}
	if foreign {
		resp, err = t.next.RoundTrip(r)
	} else {
		resp, err = t.forward(r, path)
	}
	if err != nil {
		return nil, err
	}
	if foreign {
		h.noteLock(r, resp)
	} else {
		h.noteAnswer(r, path, resp)
	}
	if !ok {
		return resp, nil
	}
	attempt := h.detector.Watching(c.tracked())
	attempt.Answered(resp.StatusCode)
	if !accepts(resp.StatusCode) {
		attempt.End()
		return resp, nil
	}
	ended := h.reportUnhealed(&c, cause)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		ended() // The client takes the connection, so its end does not show.
		return resp, nil
	}
	resp.Body = closeBody{resp.Body, sync.OnceFunc(func() { ended(); attempt.End() })}
	return resp, nil
}

// reportUnhealed notes a watch that the server has accepted and that is not healed, until ended
// is called.
func (h *Healer) reportUnhealed(c *clientRequest, cause unprotectedCause) (ended func()) {
	u, s := h.unprotected, &c.selection
	err := errors.New("the watch of " + c.name() + " is not healed: " + unhealedReasons[cause])
	ended = u.begin(cause, stream.Status{Name: c.name(), Resource: s.Resource, Namespace: s.Namespace, Err: err})
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.mayLog(string(cause) + " " + resourceOf(c).String()) {
		u.logger.Warn("watch is passed on unhealed", "stream", c.name(), "cause", cause, "error", unhealedReasons[cause])
	}
	return ended
}
