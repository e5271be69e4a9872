package proxy

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"time"
)

// lockPath matches the objects that leader election uses as locks, and the collections in which
// they are created.
var lockPath = regexp.MustCompile(`/(?:apis/coordination\.k8s\.io/\w+|api/v1)/namespaces/([^/]+)/(leases|configmaps|endpoints)(/[^/]+)?$`)

const (
	// lockAnnotation makes a lock of a ConfigMap or an Endpoints object.
	// https://github.com/kubernetes/client-go/blob/v0.34.0/tools/leaderelection/resourcelock/interface.go#L34
	lockAnnotation = "control-plane.alpha.kubernetes.io/leader"

	// lockBytes is how much of an object is searched for it. The metadata come first.
	lockBytes = 8 << 10

	nodeLeases = "kube-node-lease" // the namespace of the nodes' heartbeats, which are no locks
)

// election is what the client has done with locks. A standby asks for one again and again, and
// only a leader can write to it.
type election struct {
	held    time.Time // the last write that succeeded
	standby time.Time // the last other request, unless it held a lock then
}

// observeLock notes the server's answer to any request that is passed on, if it is about a lock.
func (d *abandonDetector) observeLock(r *http.Request, resp *http.Response) {
	if len(d.healer.config.Expect) == 0 || r.Method == http.MethodDelete {
		return
	}
	match := lockPath.FindStringSubmatch(r.URL.Path)
	if match == nil || match[1] == nodeLeases || match[3] == "" && r.Method != http.MethodPost {
		return
	}
	held := r.Method != http.MethodGet && resp.StatusCode < http.StatusMultipleChoices
	switch {
	case match[2] == "leases":
		d.usedLock(held)
	case resp.StatusCode >= http.StatusOK:
		resp.Body = &lockBody{ReadCloser: resp.Body, found: func() { d.usedLock(held) }}
	}
}

// usedLock begins the time of every expected watch again, if the client is a standby. So that time
// counts from the moment at which it becomes the leader.
func (d *abandonDetector) usedLock(held bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if held {
		if d.isStandby() {
			d.healer.config.Logger.Info("client is the leader; its watches are expected")
		}
		d.election = election{held: time.Now()}
		return
	}
	if time.Since(d.election.held) < d.after {
		return // A leader may read its lock before it renews it.
	}
	if d.election.standby.IsZero() {
		d.healer.config.Logger.Info("client is a standby; no watch is expected")
	}
	d.election.standby = time.Now()
	for key, w := range d.watches {
		if d.expected[key.resource] != nil {
			w.reset()
		}
	}
}

// isStandby needs the mutex.
func (d *abandonDetector) isStandby() bool { return time.Since(d.election.standby) < d.after }

// requires reports whether the client must have a healed watch of a resource now.
func (d *abandonDetector) requires(key watchKey) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.expected[key.resource] != nil && !d.isStandby()
}

// lockBody calls found if what is read has lockAnnotation.
type lockBody struct {
	io.ReadCloser
	start []byte
	found func()
}

func (b *lockBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.found != nil && len(b.start) < lockBytes {
		if b.start = append(b.start, p[:min(n, lockBytes)]...); bytes.Contains(b.start, []byte(lockAnnotation)) {
			b.found()
			b.found = nil
		}
	}
	return n, err
}
