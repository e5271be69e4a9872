// Package standby finds out from a client's requests whether it is a standby: one that keeps asking
// for a lock that another holds and renews, and holds none itself.
package standby

import (
	"log/slog"
	"net/http"
	"regexp"
	"sync"
	"time"
)

// lockPath matches the objects that are used as locks, and the collections in which they are created.
var lockPath = regexp.MustCompile(`/(?:apis/coordination\.k8s\.io/\w+|api/v1)/namespaces/([^/]+)/(leases|configmaps|endpoints)(?:/([^/]+))?$`)

const (
	nodeLeases = "kube-node-lease" // the namespace of the nodes' heartbeats, which are no locks

	// maxLocks bounds the memory for a client that reads many.
	maxLocks = 256

	// usualRetry is the shortest time that is assumed between two requests for a lock.
	usualRetry = 2 * time.Second

	// slowestRetry is the longest, whatever the lock's duration.
	slowestRetry = 3 * time.Minute

	// missedTurns is how many of those times a standby may stay silent. client-go's longest is 2.2 times
	// its shortest.
	// https://github.com/kubernetes/client-go/blob/v0.34.0/tools/leaderelection/leaderelection.go#L72
	missedTurns = 3
)

// Election follows what one client does with locks.
type Election struct {
	logger  *slog.Logger
	changed func(standbyUntil time.Time)

	mu           sync.Mutex
	locks        map[lockKey]lockState
	standbyUntil time.Time
}

type lockKey struct{ namespace, resource, name string }

type lockState struct {
	lock
	asked     time.Time // the client's last read
	renewed   time.Time // when the client first saw this version, or last failed to get or take the lock
	heldUntil time.Time // by the client
}

// New returns an Election that tells changed until when the client is a standby, whenever that is
// known anew. changed must not call the Election.
func New(logger *slog.Logger, changed func(standbyUntil time.Time)) *Election {
	return &Election{logger: logger, changed: changed, locks: map[lockKey]lockState{}}
}

// Answered notes the server's answer to any request. It calls body only if that may hold a lock.
func (e *Election) Answered(method, path string, status int, body func() []byte) {
	succeeded := status/100 == 2
	if method == http.MethodPatch && succeeded && peeringPath.MatchString(path) {
		e.peered(body())
		return
	}
	match := lockPath.FindStringSubmatch(path)
	if match == nil || match[1] == nodeLeases {
		return
	}
	key := lockKey{match[1], match[2], match[3]}
	switch reads := method == http.MethodGet; {
	case method == http.MethodDelete, reads && key.name == "":
	case succeeded:
		e.got(key, body(), !reads)
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusConflict:
		e.mu.Lock()
		defer e.mu.Unlock()
		if last, known := e.locks[key]; known {
			last.renewed = time.Now() // It is not the client's fault if the lock expires.
			e.locks[key] = last
			e.read(key, last.lock)
		}
	}
}

// LeaseChanged notes a Lease that the client got by watching its name. Some wait for a lock so.
func (e *Election) LeaseChanged(namespace string, body []byte) {
	if namespace != nodeLeases {
		e.got(lockKey{namespace: namespace, resource: "leases"}, body, false)
	}
}

func (e *Election) got(key lockKey, body []byte, written bool) {
	name, l, isLock := parseLock(key.resource, body)
	if !isLock {
		return
	}
	key.name = name
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, known := e.locks[key]; !known && len(e.locks) == maxLocks {
		clear(e.locks)
	}
	switch {
	case !written:
		e.read(key, l)
	case l.holder == "": // It was released.
		delete(e.locks, key)
	default:
		e.locks[key] = lockState{lock: l, renewed: time.Now(), heldUntil: time.Now().Add(l.duration)}
		e.lead()
	}
}

// read needs the mutex.
func (e *Election) read(key lockKey, l lock) {
	last, isFirst := e.locks[key], len(e.locks) == 0
	state := lockState{lock: l, asked: time.Now(), renewed: time.Now()}
	if l == last.lock {
		state.renewed = last.renewed
	}
	if l.holder == last.holder {
		state.heldUntil = last.heldUntil
	}
	e.locks[key] = state

	free := l.holder == "" || l.expires && time.Since(state.renewed) > 2*l.duration
	switch pause := time.Since(last.asked); {
	case free, e.holdsAny(): // A standby would take a free lock.
	case isFirst: // Its pace is not known yet.
		e.standBy(min(l.duration, slowestRetry))
	case pause <= min(2*l.duration, slowestRetry): // One who asks more seldom does not wait for the lock.
		e.standBy(missedTurns * max(pause, usualRetry))
	}
}

// holdsAny needs the mutex.
func (e *Election) holdsAny() bool {
	for _, l := range e.locks {
		if time.Now().Before(l.heldUntil) {
			return true
		}
	}
	return false
}

// standBy needs the mutex.
func (e *Election) standBy(d time.Duration) {
	if !time.Now().Before(e.standbyUntil) {
		e.logger.Info("client is a standby; no watch is expected")
	}
	if until := time.Now().Add(d); until.After(e.standbyUntil) {
		e.standbyUntil = until
		e.changed(until)
	}
}

// lead needs the mutex.
func (e *Election) lead() {
	if time.Now().Before(e.standbyUntil) {
		e.logger.Info("client is the leader; its watches are expected")
		e.standbyUntil = time.Now()
		e.changed(e.standbyUntil)
	}
}
