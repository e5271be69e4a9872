package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// unprotectedCause says why a client, or one of its watches, is not protected. It is the value of a
// metric's label.
type unprotectedCause string

const (
	noRequest       unprotectedCause = "no-request"
	failedHandshake unprotectedCause = "handshake"
	wrongToken      unprotectedCause = "token"
	notFound        unprotectedCause = "not-found"
)

// spareWithin is how near in time a request must be, for an unused connection to count as a spare one.
const spareWithin = 2 * time.Second

var (
	errNoRequest = errors.New("no request has reached the proxy: the program may have a kubeconfig of its own, " +
		"or use the in-cluster configuration (see steadywatch inject); a Go program must use Healer.Config")
	errCallersToken = errors.New("the server says that a client's token is missing or wrong: the client may not read its token file again")
)

// Problem is a watch that is missing or not healed, or a client that does not get through. Err says
// which. It fails /readyz unless it is Live.
type Problem struct {
	stream.Status
	Abandoned  bool
	FailsLivez bool
}

// Problems returns the present ones, by name.
func (h *Healer) Problems() []Problem {
	mustWatch := h.hasExpectations() && !h.detector.IsStandby()
	all := slices.Concat(h.watchProblems(mustWatch), h.clientProblems(mustWatch))
	for _, s := range h.detector.Abandoned() {
		all = append(all, Problem{Status: s, Abandoned: true, FailsLivez: true})
	}
	slices.SortStableFunc(all, func(a, b Problem) int { return byName(a.Status, b.Status) })
	return all
}

// unprotected logs, counts and remembers what the Healer does not protect.
type unprotected struct {
	logger       *slog.Logger
	abandonAfter time.Duration

	mu          sync.Mutex
	logged      map[string]time.Time // by kind of message, within outage.Reminder
	counts      map[string]uint64
	watches     map[*stream.Status]unprotectedCause
	failures    map[unprotectedCause]clientFailure // the last of each
	lastRequest time.Time                          // that got through
}

type clientFailure struct {
	cause   unprotectedCause
	err     error
	guessed bool
	at      time.Time
}

func newUnprotected(config *Config) *unprotected {
	u := &unprotected{
		logger: config.Logger, abandonAfter: config.AbandonAfter,
		counts:  map[string]uint64{string(noRequest): 0, string(failedHandshake): 0, string(wrongToken): 0, string(notFound): 0},
		watches: map[*stream.Status]unprotectedCause{}, failures: map[unprotectedCause]clientFailure{}, logged: map[string]time.Time{},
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

// HandshakeFailed reports a client that could not connect. guessed says that it may only have opened a
// connection that it did not need. Its request then comes on another, just before or just after.
func (h *Healer) HandshakeFailed(err error, guessed bool) {
	u, failure, left := h.unprotected, clientFailure{cause: failedHandshake, err: err, guessed: guessed}, time.Now()
	if !guessed {
		u.reportClient(failure)
	} else if h.begin() {
		go func() {
			defer h.tasks.Done()
			_ = backoff.Sleep(h.ctx, spareWithin) // No request comes after Close.
			if _, lastRequest := u.recent(); left.Sub(lastRequest) > spareWithin {
				u.reportClient(failure)
			}
		}()
	}
}

// TokenRefused reports a request that was not let in.
func (h *Healer) TokenRefused(err error) {
	h.unprotected.reportClient(clientFailure{cause: wrongToken, err: err})
}

// observeToken returns a writer that reports the server's refusal of a caller's own token.
func (h *Healer) observeToken(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	if !h.passesOnTokens() {
		return w
	}
	anonymous := r.Header.Get("Authorization") == ""
	return statusWriter{w, func(code int) {
		if code == http.StatusUnauthorized || code == http.StatusForbidden && anonymous {
			h.TokenRefused(errCallersToken)
		}
	}}
}

func (u *unprotected) reportClient(f clientFailure) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if f.cause == noRequest && !u.lastRequest.IsZero() {
		return
	}
	f.at = time.Now()
	u.counts[string(f.cause)]++
	u.failures[f.cause] = f
	if kind, _, _ := strings.Cut(f.err.Error(), " ("); u.mayLog(kind) {
		u.logger.Warn("client is not protected", "cause", f.cause, "error", f.err)
	}
}

// begin counts a watch that is not protected, and keeps it among the problems until ended is called.
func (u *unprotected) begin(cause unprotectedCause, w stream.Status) (ended func()) {
	w.Since = time.Now()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.counts[string(cause)]++
	u.watches[&w] = cause
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.watches, &w)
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

// awaitFirstRequest reports a client that makes none.
func (u *unprotected) awaitFirstRequest(ctx context.Context) {
	if backoff.Sleep(ctx, u.abandonAfter/2) == nil {
		u.reportClient(clientFailure{cause: noRequest, err: errNoRequest})
	}
}

func (u *unprotected) requestCame() (first bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, reported := u.failures[noRequest]; reported {
		delete(u.failures, noRequest)
		u.logger.Info("first request has come")
	}
	first = u.lastRequest.IsZero()
	u.lastRequest = time.Now()
	return first
}

// recent returns the failures that may be the cause of a missing watch. None gets old before the first request.
func (u *unprotected) recent() (all []clientFailure, lastRequest time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, cause := range []unprotectedCause{failedHandshake, wrongToken, noRequest} {
		if f, ok := u.failures[cause]; ok && (u.lastRequest.IsZero() || time.Since(f.at) < 2*u.abandonAfter) {
			all = append(all, f)
		}
	}
	return all, u.lastRequest
}

// explain adds the recent failures to an error.
func (u *unprotected) explain(err error) error {
	failures, _ := u.recent()
	for _, f := range failures {
		err = fmt.Errorf("%w; %w", err, f.err)
	}
	return err
}

// watchProblems returns the open watches that are not healed, and the expected resources that are not found.
func (h *Healer) watchProblems(mustWatch bool) (all []Problem) {
	h.unprotected.mu.Lock()
	watches := maps.Clone(h.unprotected.watches)
	h.unprotected.mu.Unlock()
	for w, cause := range watches {
		p := Problem{Status: *w}
		p.Live = !mustWatch || cause == notFound // A program may start before its CRD.
		p.FailsLivez = !p.Live && h.detector.Expects(w.Resource.GroupResource())
		all = append(all, p)
	}
	return all
}

// clientProblems returns the recent failures. Any local process can cause one, so none fails /livez.
// If it was the program, its missing watch does.
func (h *Healer) clientProblems(mustWatch bool) (all []Problem) {
	failures, lastRequest := h.unprotected.recent()
	for _, f := range failures {
		p := Problem{Status: stream.Status{Name: "client", Since: f.at, Err: f.err}}
		switch {
		case !mustWatch, f.cause == wrongToken: // A token may expire just before its client reads the next.
			p.Live = true
		case f.cause == noRequest:
			p.Live = time.Since(f.at) < h.config.AbandonAfter/2
		default:
			p.Live = f.guessed && !lastRequest.IsZero()
		}
		all = append(all, p)
	}
	return all
}
