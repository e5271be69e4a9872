package proxy

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// maxFirstRequests is how many of a run's first requests are remembered.
	maxFirstRequests = 16

	// restartedWithin is how long after /livez fails a kubelet is taken to have restarted the
	// client, if that has not shown.
	restartedWithin = 5 * time.Minute

	// manyConnections stands for the connection of a request that one run makes on several.
	manyConnections = "many"
)

type requestKey struct {
	method, path string
	watch        bool
}

// requested notes any request of the client, and finds where a run begins. Nobody tells a sidecar
// that the kubelet has restarted the client. But the old run's watches have then ended, and the new
// one repeats its first requests on a new connection.
func (d *abandonDetector) requested(r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.hasRequested {
		d.began()
	}
	if r.RemoteAddr == "" {
		return // The client is in this process, and restarts with it.
	}
	key := requestKey{r.Method, r.URL.Path, strings.Contains(r.URL.RawQuery, "watch=")}
	connection, known := d.firstRequests[key]
	repeated := known && connection != r.RemoteAddr && connection != manyConnections
	if repeated && d.livezHasFailedFor(0) && !d.hasOpenWatch() || d.livezHasFailedFor(restartedWithin) {
		d.healer.config.Logger.Info("client seems to have been restarted")
		d.restarted()
		known, repeated = false, false
	}
	if repeated {
		d.firstRequests[key] = manyConnections
	} else if !known && len(d.firstRequests) < maxFirstRequests {
		d.firstRequests[key] = r.RemoteAddr
	}
}

// hasOpenWatch needs the mutex.
func (d *abandonDetector) hasOpenWatch() bool {
	for _, w := range d.watches {
		if w.open > 0 {
			return true
		}
	}
	return false
}

// began gives its whole time to a client that was slow to start. It needs the mutex.
func (d *abandonDetector) began() {
	d.hasRequested = true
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
	if !d.hasRequested {
		d.healer.unprotected.reportClient(noRequest, errNoRequest)
	}
}
