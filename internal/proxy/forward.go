package proxy

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const (
	// errorPrefix begins the message of an error that comes from the proxy itself.
	errorPrefix = "steadywatch: "

	// forwardDials is how often a forwarded request may find no server. A balancer may have another.
	forwardDials = 3
)

// newForwarder passes a request on, and gives the client any answer.
func newForwarder(client http.RoundTripper, logger *slog.Logger) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			// The client chooses the host. The query is for the server to check.
			r.Out.URL.RawQuery, r.Out.RequestURI = r.In.URL.RawQuery, ""
			if r.In.Header["Accept-Encoding"] == nil && declinesGzip(r.In) {
				r.Out.Header.Set("Accept-Encoding", "identity")
			}
		},
		Transport:     client,
		FlushInterval: 50 * time.Millisecond, // An answer of unknown length is flushed at once.
		BufferPool:    &bufferPool{},
		ErrorLog:      slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { writeStatus(w, http.StatusBadGateway, err) },
	}
}

type copyBuffer [32 << 10]byte

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Put(b []byte) { p.pool.Put((*copyBuffer)(b)) }

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*copyBuffer); ok {
		return b[:]
	}
	return new(copyBuffer)[:]
}

// limitedTransport bounds a forwarded request's wait for a connection, as that of a list is. After
// that, only its own timeout bounds the wait for the start of the answer.
type limitedTransport struct{ healer *Healer }

func (t limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	h, began := t.healer, time.Now()
	timeout, _ := time.ParseDuration(r.URL.Query().Get("timeout"))         // The server refuses a wrong one.
	ctx, cancel := api.WithConnectTimeout(r.Context(), h.connectTimeout()) // It ends with the client's request.
	if timeout > 0 && !api.MayConnect(r.URL.Path) {                        // There the parameter is not the server's.
		// The server's own answer to the timeout comes first, if it works.
		defer time.AfterFunc(timeout+time.Second/2, func() { cancel(h.noAnswer(timeout)) }).Stop()
	}
	resp, err := h.client.Forward(r.WithContext(ctx), forwardDials)
	switch {
	case err == nil && resp.StatusCode < http.StatusBadRequest:
		h.outages.answered(r.URL.Path)
	case errors.Is(err, api.ErrNoConnection):
		h.outages.failed("", began, false)
	}
	return resp, err
}

// checkAllowed refuses what would reach further than the upstream's configuration does.
func (h *Healer) checkAllowed(r *http.Request) error {
	switch {
	case r.Method == http.MethodConnect || !strings.HasPrefix(r.URL.Path, "/"):
		return errors.New("this is a proxy for one API server, not for other hosts")
	case slices.Contains(strings.Split(r.URL.Path, "/"), ".."):
		// Behind a gateway, the path names the cluster.
		return errors.New(`the path must not contain ".."`)
	}
	if as := h.Upstream().Impersonate; as.UserName != "" || as.UID != "" || len(as.Groups)+len(as.Extra) > 0 {
		for name := range r.Header {
			if impersonates(name) {
				return errors.New("the proxy already impersonates a user, and a client cannot choose another")
			}
		}
	}
	return nil
}

// writeStatus sends an error that comes from the proxy itself.
func writeStatus(w http.ResponseWriter, code int, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // It fails only if the client has gone.
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Message: errorPrefix + err.Error(),
	})
}

// copyHeader copies what describes the answer, and not its transport.
func copyHeader(to, from http.Header) {
	for name, values := range from {
		switch name {
		case "Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length", "Trailer":
		default:
			to[name] = values
		}
	}
}

// writeRefusal gives the client the server's refusal as it came.
func writeRefusal(w http.ResponseWriter, refusal *api.Error) {
	copyHeader(w.Header(), refusal.Header)
	w.WriteHeader(refusal.Code)
	_, _ = w.Write(refusal.Body) // It fails only if the client has gone.
}
