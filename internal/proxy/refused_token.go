package proxy

import (
	"errors"
	"net/http"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

var errCallersToken = errors.New("the server says that a client's token is missing or wrong: the client may not read its token file again")

// tokenOf returns a caller's own token. It is empty for one who has none, and unless tokens are passed on.
func tokenOf(s *api.Selection) string { return s.Extra.Header.Get("Authorization") }

// observeToken returns a writer that reports the server's refusal of a caller's own token.
func (h *Healer) observeToken(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	if !h.passesOnTokens() {
		return w
	}
	token := r.Header.Get("Authorization")
	return statusWriter{w, func(code int) {
		// Without a token a caller is anonymous, and gets a 403.
		refused := code == http.StatusUnauthorized || code == http.StatusForbidden && token == ""
		if refused {
			h.TokenRefused(errCallersToken)
		}
		h.detector.tokenAnswered(token, refused)
	}}
}

// tokenAnswered remembers the last token that the server has refused, until it accepts it. A client
// that tries again with that gets no more time: a restart would give it the present token.
func (d *abandonDetector) tokenAnswered(token string, refused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case refused:
		d.refusedToken = &token
	case d.isRefused(token):
		d.refusedToken = nil
		for _, w := range d.watches {
			if w.open > 0 {
				w.reset()
			}
		}
	}
}

// isRefused needs the mutex.
func (d *abandonDetector) isRefused(token string) bool {
	return d.refusedToken != nil && *d.refusedToken == token
}

// withoutRefusedToken returns s with the proxy's own token, if the client's is refused. If the
// server refuses that too, the fault is not the client's.
func (d *abandonDetector) withoutRefusedToken(s api.Selection) api.Selection {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isRefused(tokenOf(&s)) {
		s.Extra.Header = s.Extra.Header.Clone()
		s.Extra.Header.Del("Authorization")
	}
	return s
}
