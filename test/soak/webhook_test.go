package soak

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/test/rig"
)

// webhookBody is a [line].
const webhookBody = `{"type": type, "id": event.id, "resource": event.resource, "initial": event.initial,
	"inferred": event.inferred, ?"alertKey": event.?alertKey, "object": object}`

// slowCall is longer than a call may keep other streams waiting.
const slowCall = 2500 * time.Millisecond

// A webhook serves one run of a subject. It takes its time, and fails now and then.
type webhook struct {
	*httptest.Server

	mu       sync.Mutex
	reliable bool
	refused  map[string]bool // the bodies that have yet to come again
}

func newWebhook(accept func(body []byte)) *webhook {
	h := &webhook{refused: map[string]bool{}}
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		delay := rand.N(30 * time.Millisecond)
		if rand.N(60) == 0 {
			delay = slowCall
		}
		if time.Sleep(delay); err != nil || h.refuses(body) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		accept(body)
	}))
	return h
}

func (h *webhook) refuses(body []byte) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.reliable && rand.N(20) == 0 {
		h.refused[string(body)] = true
		return true
	}
	delete(h.refused, string(body))
	return false
}

// stopFailing returns when all that was refused has come again. A stop before that
// would leave the last batch undelivered, which is exit status 1.
func (h *webhook) stopFailing(ctx context.Context) error {
	return rig.Poll(ctx, func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.reliable = true; len(h.refused) > 0 {
			return fmt.Errorf("%d refused events have not come again", len(h.refused))
		}
		return nil
	})
}
