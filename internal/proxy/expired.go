package proxy

import "time"

// expiry is the version for which a watch last got a 410. A client that cannot read the 410 asks for that
// version for ever. Such attempts can never work, so they give the client no more time.
type expiry struct {
	version string
	times   int // in a row, with no list between them
}

// expired notes that a watch is ending with a 410.
func (d *abandonDetector) expired(c *clientRequest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w := d.watches[keyOf(c)]; w != nil && c.version != "" {
		w.expiry = expiry{c.version, w.expiry.times + 1}
	}
}

// retryingExpired is [abandonDetector.watching] for a version that has just got a 410. The
// attempt counts only if it stays open, or ends in another way. It needs the mutex.
func (d *abandonDetector) retryingExpired(w *trackedWatch) (ended func()) {
	before, began := w.expiry, time.Now()
	countUnlessExpired := func() {
		if w.expiry == before {
			d.logReopened(w)
			w.expiry = expiry{}
			w.reset()
		}
	}
	staysOpen := time.AfterFunc(d.after/2, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		countUnlessExpired()
	})
	w.open++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if w.open--; staysOpen.Stop() {
			countUnlessExpired()
			return
		}
		w.reset()
		w.lasted += time.Since(began)
		d.noteLasted(w)
	}
}
