package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// isPermanent reports whether a failure is the server's real answer to the request,
// where another try would bring the same.
func isPermanent(failure *api.Error) bool {
	switch failure.Code {
	case http.StatusUnauthorized:
		return api.RefusesCaller(failure)
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	}
	return failure.Header != nil && failure.Code < http.StatusInternalServerError
}

// isRefusal is [isPermanent] for any error.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && isPermanent(failure)
}

// isFinal401 reports whether a failure is a 401 that is not worth more retries. The proxy's own
// credentials get some time from the first, in which they may be replaced or accepted again.
func (h *Healer) isFinal401(failure *api.Error, since time.Time) bool {
	return api.RefusesCaller(failure) || failure.Cause == api.Unauthorized && time.Since(since) >= h.config.MaxSilence
}

// isFinal reports whether the server's refusal of a list or of discovery goes to the client at once.
func (l *clientList) isFinal(ctx context.Context, failure *api.Error) bool {
	switch {
	case failure.Cause == api.Unauthorized:
		return l.healer.isFinal401(failure, l.limits.began)
	case failure.Cause == api.Behind:
		return true // The client must ask for another version.
	case failure.Code == http.StatusInternalServerError && failure.Explained != nil && !versionIsNumeric(l.request.Query):
		return true // That is how an older server refuses it.
	case l.verb == discoverGroup:
		// One broken aggregated API must not hold up a client that asks about all.
		return failure.Cause != api.Throttled
	case isPermanent(failure):
		return !l.healer.lagsBehindCRD(ctx, &l.clientRequest, failure)
	case failure.Cause == api.Throttled, failure.RetryAfter > 0: // This is no time to ask the server more.
		return l.healer.knownOrigin(l.selection.Resource.GroupVersionResource).isAggregated()
	}
	return l.fromAggregated(ctx)
}

// Failed ends the stream if the failure must reach the client. With nil, the stream retries.
func (cw *clientWatch) Failed(f stream.Failure) error {
	verb, failure := f.Verb, f.Err
	cw.out.flush()
	if failure.RetryAfter > 0 {
		cw.attempt.AskedToWait(failure.RetryAfter)
	}
	if cw.listing {
		if answer := cw.unwatchable(failure); answer != nil {
			return refusedError{answer}
		}
	}
	if answer := cw.notSupported(failure); answer != nil {
		return refusedError{answer}
	}
	switch {
	case f.State == stream.Listing && verb == "watch" && cw.onlyStreamingRefused(failure):
		return nil
	case cw.out.opened && cw.endsOpenWatch(verb, failure):
		return refusedError{failure}
	case cw.out.opened && cw.needsNewToken(failure):
		return errTokenRefused
	case cw.out.opened:
		return nil
	case cw.healer.isFinal401(failure, cw.began):
		return refusedError{failure}
	case !isPermanent(failure), failure.Cause == api.Expired && (cw.canHeal() || cw.listing):
		return nil // After a 410, the stream lists.
	case time.Since(cw.began) < cw.healer.config.RetryFor && cw.lagsBehindCRD(failure):
		return nil
	case verb == "list" && cw.listing:
		return errForward // The client did not ask for a list.
	case verb == "list":
		return stream.ErrGap
	case failure.Cause == api.Invalid && (cw.listing || f.State == stream.Listing):
		return nil // The server may only lack streaming lists.
	}
	return refusedError{failure}
}

// notSupported returns the answer for a watch that an aggregated API does not support, or nil. Such an
// API need not answer 405: it may fail in any way, or take the watch for a list.
func (cw *clientWatch) notSupported(failure *api.Error) *api.Error {
	switch failure.Cause {
	case api.Malformed:
		cw.malformed++
	case api.ServerError, api.Closed:
	default:
		return nil
	}
	if failure.RetryAfter > 0 || isPermanent(failure) || cw.lastChange.String() != cw.version {
		return nil
	}
	// Discovery also lacks a new CRD for a moment, so that alone is not enough.
	switch o := cw.findOrigin(); {
	case o != aggregatedLists && (o != unlisted || cw.malformed < maxMalformed):
		return nil
	case failure.Header != nil:
		return failure
	}
	status := &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed,
		Message: errorPrefix + "the server does not offer the verb watch for " + cw.name() + ": " + failure.Error(),
	}
	answer := api.StatusError(status)
	answer.Header = http.Header{"Content-Type": {runtime.ContentTypeJSON}}
	answer.Body, _ = json.Marshal(status) // A Status always can be.
	return answer
}

// endsOpenWatch reports whether a failure of an open watch is final.
func (cw *clientWatch) endsOpenWatch(verb string, failure *api.Error) bool {
	switch {
	case failure.Explained == nil:
		return false
	case cw.listing:
		return failure.Cause == api.Unsupported && verb == "watch"
	}
	return failure.Cause == api.Expired && !cw.canHeal() ||
		failure.Cause == api.Unsupported || // The list worked, but there is no watch.
		failure.Cause == api.Invalid && failure.Header == nil && !cw.snapshot.checkpoint.HasPendingList() // An ERROR event.
}

// onlyStreamingRefused reports whether the server may accept a plain watch, although it has refused
// a streaming list that the client did not ask for.
func (cw *clientWatch) onlyStreamingRefused(failure *api.Error) bool {
	final := failure.Cause == api.Unsupported || failure.Cause == api.Forbidden && !cw.out.opened
	return final && !cw.initialEvents && failure.RetryAfter == 0 && !isRefusal(cw.tryWatch())
}

// tryWatch opens a watch once, only to see what the server answers. The stream's next request
// follows at once, so it returns only after a Retry-After has passed.
func (h *Healer) tryWatch(ctx context.Context, r api.Request) error {
	limited, cancel := context.WithTimeout(ctx, h.config.MaxSilence/6)
	defer cancel()
	resp, err := h.client.Do(limited, r)
	if err == nil {
		resp.Close()
	} else if !isRefusal(err) {
		h.client.Budget().Spend()
		_ = backoff.Sleep(ctx, api.RetryAfter(err)) // The stream ends with ctx too.
	}
	return err
}

// refuses reports whether the server, asked once, refuses a watch permanently. until is the
// end of the client's watch, or zero.
func (h *Healer) refuses(ctx context.Context, r api.Request, until time.Time) bool {
	if !until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, until)
		defer cancel()
	}
	err := h.tryWatch(ctx, r)
	return isRefusal(err) && api.CauseOf(err) != api.Expired
}

// unwatchable returns the server's 405 if that is the reason for the failure of a watch's
// first list. A server refuses a streaming list before it looks at the resource, and
// the engine sees the 405 only after a plain list, when the client has its 200.
// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/endpoints/handlers/get.go#L217
func (h *Healer) unwatchable(ctx context.Context, s api.Selection, failure *api.Error) *api.Error {
	resource := s.Resource.GroupVersionResource
	if _, known := h.watchable.Load(resource); known || failure.Cause != api.Invalid || failure.RetryAfter > 0 {
		return nil
	}
	err := h.tryWatch(ctx, s.Probe().Watch("", time.Second))
	if err == nil {
		h.watchable.Store(resource, true)
	} else if isRefusal(err) {
		h.client.Budget().Spend() // The next failure will ask again.
	}
	if answer, ok := errors.AsType[*api.Error](err); ok && answer.Cause == api.Unsupported && answer.Explained != nil {
		return answer
	}
	return nil
}

// awaitResource returns the [stream.Config.Relocate] of a client's watch. The client chose
// the version, so the search only tells when it is time to watch again.
func (cw *clientWatch) awaitResource() func(context.Context, api.Resource) (api.Resource, error) {
	h, s := cw.healer, cw.selection
	var namespaces []string
	if s.Namespace != "" {
		namespaces = []string{s.Namespace}
	}
	finder := h.discovery.Finder(discovery.Exactly(s.Resource.GroupVersionResource), discovery.Type{}, s, func() []string { return namespaces })
	return func(ctx context.Context, r api.Resource) (api.Resource, error) {
		if !cw.out.opened {
			return r, nil // The search has no time limit, and the client waits for its answer.
		}
		was := api.Resource{GroupVersionResource: r.GroupVersionResource, Namespaced: s.Namespace != ""}
		if _, err := finder.Relocate(ctx, was); api.CauseOf(err) == api.NotFound || api.RetryAfter(err) > 0 {
			return r, err
		}
		finder.StopWaiting() // The stream would not learn of a Retry-After.
		return r, nil
	}
}
