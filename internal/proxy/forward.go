package proxy

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// newForwarder passes a request on, once, whatever the result.
func newForwarder(client http.RoundTripper, logger *slog.Logger) http.Handler {
	return &httputil.ReverseProxy{
		// The client chooses the host. The query is for the server to check.
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery; r.Out.RequestURI = "" },
		Transport:     client,
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { writeStatus(w, http.StatusBadGateway, err) },
	}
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
		Status:   metav1.StatusFailure, Code: int32(code), Message: "steadywatch: " + err.Error(),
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
