package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// How long the start of an answer may take, unless the request has a timeout of its own. The server
// ends a request after 60 s, but large clusters raise its --request-timeout for their lists. See
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/server/config.go#L444
const (
	discoveryTimeout = time.Minute + 5*time.Second
	listTimeout      = 5*time.Minute + 5*time.Second
)

// listLimits says when a list gives up. None of them cuts an answer that is coming.
type listLimits struct {
	began    time.Time
	answerBy time.Time // for the start of an answer; zero if the client has set no timeout
	retryBy  time.Time // for a retry; zero if there is no limit yet
	brief    bool      // answerBy is early, since the server is known to be silent
}

// newLimits leaves time to tell the client the cause, before its own timeout ends the request.
func (l *clientList) newLimits(ctx context.Context) listLimits {
	limits := listLimits{began: time.Now()}
	timeout, _ := time.ParseDuration(l.request.Query.Get("timeout")) // The server refuses a wrong one.
	if seconds, ok := number(l.request.Query, "timeoutSeconds"); ok && seconds > 0 && (timeout <= 0 || seconds < uint64(timeout/time.Second)) {
		timeout = time.Duration(seconds) * time.Second
	}
	// A server that works is quick with discovery, while a list may take long.
	if lasted, silent := l.healer.outages.ofServer(); silent && lasted >= l.healer.config.RetryFor && l.verb != list && (timeout <= 0 || timeout > 2*briefTry) {
		timeout, limits.brief = 2*briefTry, true
	}
	margin := func(timeout time.Duration) time.Duration { return min(timeout/20, 250*time.Millisecond) }
	if timeout > 0 {
		limits.answerBy = limits.began.Add(timeout - margin(timeout))
		limits.retryBy = limits.answerBy.Add(-margin(timeout))
	}
	if deadline, ok := ctx.Deadline(); ok {
		limits.retryUntil(deadline.Add(-2 * margin(time.Until(deadline))))
	}
	return limits
}

func (l *listLimits) retryUntil(t time.Time) {
	if l.retryBy.IsZero() || t.Before(l.retryBy) {
		l.retryBy = t
	}
}

func (l *clientList) answerTimeout() time.Duration {
	if l.verb == list {
		return listTimeout
	}
	return discoveryTimeout
}

// failed notes that the list has been failing since a time.
func (l *clientList) failed(since time.Time, silent bool) {
	l.limits.retryUntil(l.healer.outages.failed(l.request.Path, since, silent).Add(l.healer.config.RetryFor))
}

// lastTry returns the time after which no try begins.
func (l *clientList) lastTry() time.Time {
	if l.slow != nil {
		return l.slow.answerBy
	}
	return l.limits.retryBy
}

// sending is one request to the server.
type sending struct {
	ctx             context.Context //nolint:containedctx // It is that of the request.
	cancel          context.CancelCauseFunc
	began, answerBy time.Time

	done     chan struct{} // closed once there is one of these
	response *api.Response
	err      error
}

func (l *clientList) send(ctx context.Context) *sending {
	s := &sending{began: time.Now(), answerBy: l.limits.answerBy, done: make(chan struct{})}
	if s.answerBy.IsZero() {
		s.answerBy = s.began.Add(l.answerTimeout())
	}
	s.ctx, s.cancel = api.WithConnectTimeout(ctx, l.healer.connectTimeout())
	go func() {
		defer close(s.done)
		s.response, s.err = l.healer.client.Open(s.ctx, l.request)
	}()
	return s
}

func (s *sending) end() {
	select {
	case <-s.done:
	default:
		s.cancel(nil)
		<-s.done
	}
	if s.response != nil {
		s.response.Close()
	}
	s.cancel(nil)
}

func (l *clientList) endSlow() {
	if l.slow != nil {
		l.slow.end()
		l.slow = nil
	}
}

// open returns a request whose answer has begun. A request with no answer may be lost, or only slow.
// So the first one goes on while others are tried on a new connection, and any of them may win.
func (l *clientList) open(ctx context.Context) (*sending, error) {
	s := l.send(ctx)
	first, stallAfter := s, l.retrier.StallAfter()
	if l.slow != nil {
		first = l.slow
	}
	wait := time.Until(first.answerBy)
	last := wait <= stallAfter || l.healer.knownOrigin(l.selection.Resource.GroupVersionResource).isAggregated()
	if !last {
		wait = stallAfter
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-s.done:
	case <-first.done:
		if s != first {
			s.end()
			s, l.slow = first, nil
		}
	case <-timer.C:
		return nil, l.stalled(s, first, last)
	}
	if s.err == nil {
		return s, nil
	}
	s.end()
	switch {
	case errors.Is(s.err, api.ErrNoConnection):
		l.failed(s.began, false)
	case api.CauseOf(s.err) != "":
		l.failed(time.Now(), false)
	}
	return nil, s.err
}

// stalled returns the failure of s, which has had no answer. If last, the list's time is up.
func (l *clientList) stalled(s, first *sending, last bool) error {
	waited := time.Since(first.began)
	if waited >= 2*briefTry {
		l.healer.client.Redial(time.Since(s.began) / 2)
	}
	err := l.healer.noAnswer(waited)
	if l.slow = first; s != first {
		s.end()
	}
	if last {
		// With this cause, the request says so if it has waited for a credential plugin.
		first.cancel(fmt.Errorf("%w: %w", err, context.DeadlineExceeded))
		if l.endSlow(); errors.Is(first.err, err) {
			err = first.err
		}
		if l.limits.retryUntil(first.began); !l.limits.brief { // Otherwise a slow server would never get more time.
			l.failed(first.began, true)
		}
	}
	return &api.Error{Cause: api.Stalled, Err: err}
}

func (h *Healer) noAnswer(waited time.Duration) error {
	return fmt.Errorf("no answer from %s within %v", h.client.Server(), waited.Round(100*time.Millisecond))
}
