package soak

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

// webhookBody is a [line].
const webhookBody = `{"type": type, "id": event.id, "resource": event.resource, "initial": event.initial,
	"inferred": event.inferred, ?"alertKey": event.?alertKey, "object": object}`

// slowCall is longer than a call may keep other streams waiting.
const slowCall = 2500 * time.Millisecond

// A webhook serves one run of a subject. It takes its time, and fails now and then.
type webhook struct {
	*httptest.Server
	reliable atomic.Bool
}

func newWebhook(accept func(body []byte)) *webhook {
	h := new(webhook)
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		delay := rand.N(30 * time.Millisecond)
		if rand.N(60) == 0 {
			delay = slowCall
		}
		if time.Sleep(delay); err != nil || rand.N(20) == 0 && !h.reliable.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		accept(body)
	}))
	return h
}
