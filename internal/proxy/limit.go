package proxy

import (
	"net/http"

	"github.com/steadywatch/steadywatch/internal/proxy/limit"
)

// Limit makes [Healer.ServeHTTP] keep the process within size bytes, with the help of the measurements
// that the caller gives to the result. It must be called before the first request.
func (h *Healer) Limit(size int64) *limit.Limiter {
	h.limiter = limit.New(size, &h.snapshots, h.config.Logger)
	return h.limiter
}

// serveWithinLimit never delays a write, or a watch that resumes.
func (h *Healer) serveWithinLimit(w http.ResponseWriter, r *http.Request, c clientRequest) {
	if h.limiter == nil || c.verb != list && c.verb != watch {
		h.serve(w, r, c)
		return
	}
	beginsWithList := c.verb == list || c.supported && c.version == ""
	err := h.limiter.Serve(w, r, c.name(), beginsWithList, func(w http.ResponseWriter, r *http.Request) { h.serve(w, r, c) })
	if err != nil {
		w.Header().Set("Retry-After", "1")
		writeStatus(w, http.StatusTooManyRequests, err)
	}
}
