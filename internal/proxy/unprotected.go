package proxy

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// unprotectedCause says why a client, or one of its watches, is not protected. It is the value of a
// metric's label.
type unprotectedCause string

const (
	noRequest       unprotectedCause = "no-request"
	failedHandshake unprotectedCause = "handshake"
	wrongToken      unprotectedCause = "token"
)

var errNoRequest = errors.New("no request has reached the proxy: the program may have a kubeconfig of its own, " +
	"or use the in-cluster configuration (see steadywatch inject); a Go program must use Healer.Config")

// Problem is a watch that is missing or not healed, or a client that does not get through. Err says which.
type Problem struct {
	stream.Status
	Abandoned  bool
	FailsLivez bool
}

// Problems returns the present ones, by name.
func (h *Healer) Problems() []Problem {
	all := slices.Concat(h.detector.abandoned(), h.unhealedWatches(), h.unprotected.clientProblems())
	slices.SortStableFunc(all, func(a, b Problem) int { return byName(a.Status, b.Status) })
	return all
}

// unprotected logs, counts and remembers what the Healer does not protect.
type unprotected struct {
	logger *slog.Logger
	keep   time.Duration // how long a client's failure shows

	mu       sync.Mutex
	logged   map[string]time.Time // by kind of message, within outage.Reminder
	counts   map[string]uint64
	watches  map[*unhealedWatch]struct{}
	failures map[unprotectedCause]clientFailure // the last of each
}

type clientFailure struct {
	err error
	at  time.Time
}

func newUnprotected(config *Config) *unprotected {
	u := &unprotected{
		logger: config.Logger, keep: 2 * config.AbandonAfter,
		counts:  map[string]uint64{string(noRequest): 0, string(failedHandshake): 0, string(wrongToken): 0},
		watches: map[*unhealedWatch]struct{}{}, failures: map[unprotectedCause]clientFailure{}, logged: map[string]time.Time{},
	}
	for cause := range unhealedReasons {
		u.counts[string(cause)] = 0
	}
	return u
}

// Unprotected returns the counts by cause.
func (h *Healer) Unprotected() map[string]uint64 {
	h.unprotected.mu.Lock()
	defer h.unprotected.mu.Unlock()
	return maps.Clone(h.unprotected.counts)
}

// HandshakeFailed reports a client that could not connect.
func (h *Healer) HandshakeFailed(err error) { h.unprotected.reportClient(failedHandshake, err) }

// TokenRefused reports a request that was not let in.
func (h *Healer) TokenRefused(err error) { h.unprotected.reportClient(wrongToken, err) }

func (u *unprotected) reportClient(cause unprotectedCause, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.counts[string(cause)]++
	u.failures[cause] = clientFailure{err, time.Now()}
	if kind, _, _ := strings.Cut(err.Error(), " ("); u.mayLog(kind) {
		u.logger.Warn("client is not protected", "cause", cause, "error", err)
	}
}

// mayLog reports whether a kind of message is due. It needs the mutex.
func (u *unprotected) mayLog(kind string) bool {
	const maxKinds = 100
	maps.DeleteFunc(u.logged, func(_ string, at time.Time) bool { return time.Since(at) >= outage.Reminder })
	if _, logged := u.logged[kind]; logged || len(u.logged) == maxKinds {
		return false
	}
	u.logged[kind] = time.Now()
	return true
}

func (u *unprotected) requestCame() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, reported := u.failures[noRequest]; reported {
		delete(u.failures, noRequest)
		u.logger.Info("first request has come")
	}
}

// clientProblems never fail a probe by themselves, since any local process can cause them. If it
// was the program, an expected watch is soon missing.
func (u *unprotected) clientProblems() (all []Problem) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, cause := range []unprotectedCause{failedHandshake, wrongToken, noRequest} {
		if f, ok := u.failures[cause]; ok && (cause == noRequest || time.Since(f.at) < u.keep) {
			all = append(all, Problem{Status: stream.Status{Name: "client", Live: true, Since: f.at, Err: f.err}})
		}
	}
	return all
}
