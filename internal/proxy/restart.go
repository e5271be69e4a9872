package proxy

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// maxRestarts is how many runs in a row are ended for a watch that they closed soon after they
// opened it, as a standby may do when it learns what it is.
const maxRestarts = 3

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
	clear(d.firstRequests)
	select {
	case <-d.restarts:
	default:
	}
}
