package proxy

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// maxRestarts is how many runs in a row are ended for a watch that they closed soon after they
	// opened it, as a standby may do when it learns what it is.
	maxRestarts = 3

	// restartedWithin is how long after /livez fails a kubelet is taken to have restarted the
	// client, if that has not shown.
	restartedWithin = 5 * time.Minute
)

// restartMayHelp reports whether earlier restarts leave hope for an abandoned watch. It needs the mutex.
func (d *abandonDetector) restartMayHelp(w *trackedWatch) bool {
	restarts := d.expected[w.key.resource].restarts
	return restarts == 0 || !w.key.first && restarts < maxRestarts
}

// noteLasted forgets the restarts for a resource once they have helped. It needs the mutex.
func (d *abandonDetector) noteLasted(w *trackedWatch) {
	if e := d.expected[w.key.resource]; e != nil && w.lasted >= d.after/2 {
		e.restarts = 0
	}
}

// askForRestart needs the mutex.
func (d *abandonDetector) askForRestart(w *trackedWatch) {
	if !d.restartMayHelp(w) {
		d.healer.config.Logger.Warn("restarts have not helped; leaving the client alone", "stream", w.key.name())
		return
	}
	d.expected[w.key.resource].failed = w
	select {
	case d.restarts <- struct{}{}:
	default:
	}
}

// Abandonments is signalled when an expected watch is abandoned, and a restart may help.
func (h *Healer) Abandonments() <-chan struct{} { return h.detector.restarts }

// ForgetClient is for a client that has been started again.
func (h *Healer) ForgetClient() {
	h.detector.mu.Lock()
	defer h.detector.mu.Unlock()
	h.detector.restarted()
	clear(h.detector.watches)
	h.detector.expectFirstWatches()
}

// restarted counts a restart, and forgets the watches that are closed. It needs the mutex.
func (d *abandonDetector) restarted() {
	reasons := map[schema.GroupResource]bool{}
	for key, w := range d.watches {
		if !w.abandoned.IsZero() {
			reasons[key.resource] = true
		}
		if w.open == 0 {
			delete(d.watches, key)
		}
	}
	for resource := range reasons {
		d.expected[resource].restarts++
	}
	d.expectFirstWatches()
	select {
	case <-d.restarts:
	default:
	}
}

// firstRequest is how the client began. Nobody tells a sidecar that the kubelet has restarted the
// client, but a new run begins in the same way, on a new connection.
type firstRequest struct {
	came       bool
	request    string
	connection string    // the last on which it came
	at         time.Time // when it first came on that
}

// requested notes any request of the client.
func (d *abandonDetector) requested(r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first, request := &d.first, r.Method+" "+r.URL.Path
	if !first.came {
		*first = firstRequest{true, request, r.RemoteAddr, time.Now()}
		d.began()
		return
	}
	if r.RemoteAddr == "" {
		return // The client is in this process, and restarts with it.
	}
	failing := restartedWithin
	if request == first.request && r.RemoteAddr != first.connection {
		if time.Since(first.at) >= d.after/2 { // More often than that, it is polling.
			failing = 0
		}
		first.connection, first.at = r.RemoteAddr, time.Now()
	}
	if d.livezHasFailedFor(failing) {
		d.healer.config.Logger.Info("client seems to have been restarted")
		d.restarted()
	}
}

// began gives its whole time to a client that was slow to start. It needs the mutex.
func (d *abandonDetector) began() {
	d.healer.unprotected.requestCame()
	for _, w := range d.watches {
		w.reset()
	}
	for _, e := range d.expected {
		e.restarts = 0
	}
}

// livezHasFailedFor needs the mutex.
func (d *abandonDetector) livezHasFailedFor(least time.Duration) bool {
	for _, e := range d.expected {
		if w := e.failed; w != nil && d.watches[w.key] == w && !w.abandoned.IsZero() && time.Since(w.abandoned) >= least {
			return true
		}
	}
	return false
}

// awaitFirstRequest reports a client that makes none.
func (d *abandonDetector) awaitFirstRequest(ctx context.Context) {
	if backoff.Sleep(ctx, d.after/2) != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.first.came {
		d.healer.unprotected.reportClient(noRequest, errNoRequest)
	}
}
