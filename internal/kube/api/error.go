package api

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// Cause is the class of a failure. Its words appear in logs and metrics.
type Cause string

// The classes of failure.
const (
	Unreachable  Cause = "unreachable"  // no answer: dial, TLS, credentials plugin, reset
	Broken       Cause = "broken"       // the answer was cut off
	Closed       Cause = "closed"       // a watch ended cleanly, but early
	Malformed    Cause = "malformed"    // the answer made no sense
	Stalled      Cause = "stalled"      // the answer made no progress
	Expired      Cause = "expired"      // 410: the history is gone
	Behind       Cause = "behind"       // the server is older than what it once sent
	Throttled    Cause = "throttled"    // 429
	Unauthorized Cause = "unauthorized" // 401
	Forbidden    Cause = "forbidden"    // 403
	NotFound     Cause = "not-found"    // 404, or not in discovery
	Unsupported  Cause = "unsupported"  // 405
	Invalid      Cause = "invalid"      // 400, 406, 415, 422
	ServerError  Cause = "server-error" // any other status
)

// Error is a failure of the server or of the path to it.
type Error struct {
	Cause Cause
	Err   error

	// Code is the HTTP status, or that of an ERROR event; otherwise zero.
	Code int

	// Explained is the server's own Status, if it gave one. A gateway gives none.
	Explained *metav1.Status

	RetryAfter time.Duration

	// Unsent says that the request stalled before it had a connection.
	Unsent bool

	// Header and Body are the answer as it came, if it had a status of its own.
	Header http.Header
	Body   []byte
}

// Errorf returns a failure that the client itself has noticed.
func Errorf(cause Cause, format string, args ...any) *Error {
	return &Error{Cause: cause, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// TimedOut reports whether the connection was given up because the peer did not answer
// a dial, a handshake, an HTTP/2 ping or a TCP keep-alive. It is false if the peer refused,
// reset or closed anything, and so was alive at that moment.
func (e *Error) TimedOut() bool {
	if timeout, ok := errors.AsType[net.Error](e.Err); ok && timeout.Timeout() {
		return true
	}
	if op, ok := errors.AsType[*net.OpError](e.Err); ok && op.Op == "read" {
		// When keep-alives time out, the kernel reports what a router has said about them.
		return errors.Is(op, syscall.EHOSTUNREACH) || errors.Is(op, syscall.ENETUNREACH)
	}
	// net/http has no value or type for a ping without an answer.
	return e.Code == 0 && strings.Contains(e.Error(), "http2: client connection lost")
}

// Status lets apimachinery's errors.IsForbidden and similar functions work on an Error.
func (e *Error) Status() metav1.Status {
	if e.Explained != nil {
		return *e.Explained
	}
	return metav1.Status{Status: metav1.StatusFailure, Code: int32(e.Code), Message: e.Error()}
}

// CauseOf returns the class of err, or "" if it is not an [Error].
func CauseOf(err error) Cause {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Cause
	}
	return ""
}

// RetryAfter returns for how long the server has asked clients to wait, or zero.
func RetryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.RetryAfter
	}
	return 0
}

// StatusError classifies the Status of an ERROR event.
func StatusError(status *metav1.Status) *Error {
	if status.Code == http.StatusInternalServerError && cannotSendEvent(status) {
		status = &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired, Message: status.Message}
	}
	return refusal(int(status.Code), status, 0)
}

// cannotSendEvent reports whether the server will never get past the watch's next change,
// so that only a list can help. Either etcd was compacted there, and has lost the object as
// it was before, or the change deletes an object that cannot be decoded. See
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/storage/etcd3/event.go#L59 and
// https://github.com/kubernetes/apiserver/blob/v0.33.7/pkg/storage/etcd3/errors.go#L43
func cannotSendEvent(status *metav1.Status) bool {
	return strings.Contains(status.Message, "PrevKv=nil") || status.Reason == metav1.StatusReasonStoreReadError
}

// maxMessage bounds how much of a server's message goes into a log line.
const maxMessage = 1 << 10

// maxRefusal bounds how much is read of an answer that is not a 200.
const maxRefusal = 64 << 10

func responseError(resp *http.Response) *Error {
	// The status code says enough if the body cannot be read.
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxRefusal+1))
	status, _ := wire.DecodeStatus(body)
	e := refusal(resp.StatusCode, status, backoff.RetryAfter(resp.Header))
	if len(body) > maxRefusal {
		e.Err = fmt.Errorf("%w; the answer is longer than the limit of %d KiB", e.Err, maxRefusal>>10)
	}
	e.Header, e.Body = resp.Header, body
	return e
}

func refusal(code int, status *metav1.Status, retryAfter time.Duration) *Error {
	text := fmt.Sprintf("%s (%d)", cmp.Or(strings.ToLower(http.StatusText(code)), "error"), code)
	if status != nil {
		if message := strings.Join(strings.Fields(status.Message), " "); message != "" {
			text += ": " + strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
		}
		if status.Details != nil {
			asked := time.Duration(status.Details.RetryAfterSeconds) * time.Second
			retryAfter = max(retryAfter, min(asked, backoff.LongestRetryAfter))
		}
	}
	return &Error{Cause: classify(code, status), Err: errors.New(text), Code: code, Explained: status, RetryAfter: retryAfter}
}

// classify finds the cause of a refusal. The server reports a compaction as Expired:
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/etcd3/errors.go#L31
func classify(code int, status *metav1.Status) Cause {
	if status != nil {
		switch {
		case status.Reason == metav1.StatusReasonExpired, status.Reason == metav1.StatusReasonGone:
			return Expired
		case versionTooLarge(status):
			return Behind
		}
	}
	switch code {
	case http.StatusGone:
		return Expired
	case http.StatusTooManyRequests:
		return Throttled
	case http.StatusUnauthorized:
		return Unauthorized
	case http.StatusForbidden:
		return Forbidden
	case http.StatusNotFound:
		return NotFound
	case http.StatusMethodNotAllowed:
		return Unsupported
	case http.StatusBadRequest, http.StatusNotAcceptable, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return Invalid
	}
	return ServerError
}

// versionTooLarge recognizes the error of
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/storage/errors.go#L233
// Before 1.34, a list at an exact version gets etcd's own words, in a 500. From 1.37, a
// feature gate gives a consistent list only the message, in a 429, if the watch cache is behind:
// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/storage/cacher/delegator.go#L166
func versionTooLarge(status *metav1.Status) bool {
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Type == metav1.CauseTypeResourceVersionTooLarge {
				return true
			}
		}
	}
	if strings.HasPrefix(status.Message, "storage is (re)initializing") {
		// From 1.33 the cache's own last error follows, which is not about this request.
		// https://github.com/kubernetes/apiserver/blob/v0.33.7/pkg/storage/cacher/ready.go#L127
		return false
	}
	return strings.Contains(status.Message, "Too large resource version") ||
		strings.Contains(status.Message, "required revision is a future revision")
}
