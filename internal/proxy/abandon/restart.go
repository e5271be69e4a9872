package abandon

import "github.com/steadywatch/steadywatch/internal/support/channel"

// A standby that the proxy does not recognise must not be restarted without end. So these limit the
// restarts in a row that do not help.
const (
	maxRestartsUnwatched = 1 // of a client that opens no watch
	maxRestarts          = 3 // of one that closes it soon, as a standby may when it learns what it is
)

// askForRestart needs the mutex.
func (d *Detector) askForRestart(w *watch) {
	limit := maxRestarts
	if w.key.first {
		limit = maxRestartsUnwatched
	}
	// A run that was refused, or from which discovery has hidden the resource, shows nothing about the next.
	hindered := w.refusal != 0 || d.config.Hidden(w.key.resource)
	if d.expected[w.key.resource].restarts >= limit && !hindered {
		d.config.Logger.Warn("restarts have not helped; leaving the client alone", "stream", w.key.name())
		return
	}
	channel.Signal(d.restarts)
}

// noteLasted forgets the restarts for a resource once they have helped. It needs the mutex.
func (d *Detector) noteLasted(w *watch) {
	if e := d.expected[w.key.resource]; e != nil && w.lasted >= d.config.After/2 {
		e.restarts = 0
	}
}

// Restarts is signalled when an expected watch is abandoned, and a restart may help.
func (d *Detector) Restarts() <-chan struct{} { return d.restarts }

// Restarted forgets the watches of a client that has been started again.
func (d *Detector) Restarted() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for resource, e := range d.expected {
		if d.has(resource, func(w *watch) bool { return w.abandoned }) {
			e.restarts++
		}
	}
	clear(d.watches)
	for resource := range d.expected {
		d.expectFirstWatch(resource)
	}
	select {
	case <-d.restarts:
	default:
	}
}
