package faults

import (
	"cmp"
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/support/resourceversion"
)

// ExpiredEvent forgets the history, as after a compaction or a restart of the
// server. Open watches get an ERROR event with code 410, and so does every watch
// that resumes from a version older than the expiry, however often it asks.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/etcd3/errors.go#L31
//
// A version is new enough if it is at least that of a list or streaming list of
// the resource begun since the injection. So the fault needs no limit: a client
// that lists again is no longer hit, and any other is hit for ever.
func ExpiredEvent() Fault {
	return expiryFault("expired-event", func(f *Fault, h *history) {
		f.onResponse = ifDecodable(func(x *exchange, in *Injection) error {
			if (in.startedAfter(x) || h.isExpired(x.record)) && x.fire(in) {
				return x.endWithError(tooOld(x.record))
			}
			return nil
		})
	})
}

// ExpiredStatus is [ExpiredEvent] with 410 as the HTTP status, as some
// aggregated APIs send it. Open watches end cleanly, so that they ask again.
func ExpiredStatus() Fault {
	return expiryFault("expired-status", func(f *Fault, h *history) {
		f.onRequest = func(x *exchange, in *Injection) error {
			if (h.wasInterrupted(x.record) || h.isExpired(x.record)) && x.fire(in) {
				return x.answerStatus(tooOld(x.record))
			}
			return nil
		}
		f.onResponse = func(x *exchange, in *Injection) error {
			if in.startedAfter(x) {
				h.interrupt(x.record)
				return errFinished
			}
			return nil
		}
	})
}

// ExpiredContinue answers 410 to the later pages of a list, as when etcd is
// compacted between two of them. Like the server, it offers a token with which
// to go on inconsistently. With [Once], the next list succeeds.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/etcd3/errors.go#L57
func ExpiredContinue() Fault {
	return statusFault("expired-continue", Request.IsContinuePage, func(r Request) *metav1.Status {
		status := failure(http.StatusGone, "the continue token is too old for a consistent list")
		status.Continue = r.Query.Get("continue")
		return status
	})
}

func tooOld(r Request) *metav1.Status {
	return failure(http.StatusGone, "too old resource version: "+r.ResourceVersion)
}

func expiryFault(name string, attach func(*Fault, *history)) Fault {
	return Fault{name: name, instance: func() Fault {
		h := &history{oldest: map[schema.GroupResource]string{}, interrupted: map[position]bool{}}
		f := Fault{name: name, hits: isWatch, onVersion: h.noteVersion}
		attach(&f, h)
		return f
	}}
}

// A history is the oldest version of each resource that has not expired. It is
// learned from the traffic, not from the server: a client that is up
// to date would survive a real compaction, and the fault would never fire.
type history struct {
	mu     sync.Mutex
	oldest map[schema.GroupResource]string
	// interrupted has the positions of the watches that were ended to get a 410
	// next. They get it even if a list in between finds that nothing has changed.
	interrupted map[position]bool
}

type position struct{ path, version string }

func (h *history) interrupt(r Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.interrupted[position{r.Path, cmp.Or(r.LastResourceVersion, r.ResourceVersion)}] = true
}

func (h *history) wasInterrupted(r Request) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := position{r.Path, r.ResourceVersion}
	defer delete(h.interrupted, at)
	return r.resumes() && h.interrupted[at]
}

func (h *history) noteVersion(x *exchange, in *Injection, version string) {
	if in.startedAfter(x) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	resource := x.record.Resource.GroupResource()
	if oldest, ok := h.oldest[resource]; !ok || resourceversion.Older(version, oldest) {
		h.oldest[resource] = version
	}
}

func (h *history) isExpired(r Request) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	oldest, ok := h.oldest[r.Resource.GroupResource()]
	return r.resumes() && (!ok || resourceversion.Older(r.ResourceVersion, oldest))
}
