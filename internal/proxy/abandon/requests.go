package abandon

import (
	"cmp"
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const (
	expired      = http.StatusGone
	unauthorized = http.StatusUnauthorized
)

// Request is a client's list or watch.
type Request struct {
	Selection    api.Selection
	MetadataOnly bool
	Version      string // from which a watch begins
	NextPage     bool   // a list has a continue token
	Size         int    // the bytes that its strings keep in memory
}

func (r *Request) key() key {
	s := &r.Selection
	return key{resource: s.Resource.GroupResource(), namespace: s.Namespace, labels: s.Labels, fields: s.Fields, metadataOnly: r.MetadataOnly}
}

func (r *Request) firstKey() key {
	return key{resource: r.Selection.Resource.GroupResource(), first: true}
}

// refusalOf returns a status if the same request would get it again, and else 0.
func refusalOf(status int) int {
	if status/100 != 4 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests {
		return 0
	}
	return status
}

// givesNoTime reports whether a refusal shows that the client gets nowhere by trying again. That is so for
// a token that it does not renew, and for any refusal before the first watch of an expected resource.
func (w *watch) givesNoTime(refusal int) bool {
	return refusal == unauthorized || w.key.first && refusal != 0 && refusal != expired
}

// An Attempt is one request to watch. It begins the watch's time again, even if it fails, since the
// client is still trying. But if the client may be stuck, the attempt is in doubt. It counts only when
// it is accepted, stays open, or ends in another way.
type Attempt struct {
	detector *Detector
	request  Request
	began    time.Time

	// The Detector's mutex guards these.
	watch     *watch      // nil until it counts
	doubted   *watch      // the entry for which it is in doubt, if any
	staysOpen *time.Timer // while it is in doubt
	refusal   int
	ended     bool
}

// Watching notes an attempt, which must be ended.
func (d *Detector) Watching(r Request) *Attempt {
	a := &Attempt{detector: d, request: r, began: time.Now()}
	d.mu.Lock()
	defer d.mu.Unlock()
	if a.doubted = d.mayBeStuck(&r); a.doubted == nil {
		a.count()
		return a
	}
	a.staysOpen = time.AfterFunc(d.config.After/2, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		a.count()
	})
	return a
}

// mayBeStuck returns the entry for which a request is in doubt, or nil. It needs the mutex.
func (d *Detector) mayBeStuck(r *Request) *watch {
	w := d.watches[r.key()]
	if w != nil && (w.refusal == unauthorized || w.refusal == expired && w.request.Version == r.Version) {
		return w
	}
	return d.watches[r.firstKey()]
}

// count makes the attempt an open watch, once. It needs the mutex.
func (a *Attempt) count() {
	if a.watch != nil || a.ended {
		return
	}
	w := a.detector.track(&a.request)
	a.detector.logReopened(w)
	w.request, w.refusal, w.clock = a.request, 0, newClock()
	w.open++
	a.watch = w
}

// Answered notes the status that the client gets. It also takes a 410 that goes in an ERROR event.
func (a *Attempt) Answered(status int) {
	a.detector.mu.Lock()
	defer a.detector.mu.Unlock()
	a.refusal = cmp.Or(a.refusal, refusalOf(status))
	if status >= http.StatusMultipleChoices && status != expired {
		return
	}
	if a.doubted != nil && a.doubted.refusal != expired {
		a.count()
	}
	if a.watch != nil {
		a.watch.accepted = true
	}
}

// AskedToWait notes a Retry-After, which holds for the checks too.
func (a *Attempt) AskedToWait(d time.Duration) {
	a.detector.mu.Lock()
	defer a.detector.mu.Unlock()
	cmp.Or(a.watch, a.doubted).retryAt = time.Now().Add(d)
}

// End notes that the request is over. Only the first call counts.
func (a *Attempt) End() {
	d := a.detector
	d.mu.Lock()
	defer d.mu.Unlock()
	if a.ended {
		return
	}
	defer func() { a.ended = true }()
	if a.doubted != nil {
		a.staysOpen.Stop()
		expiredAgain := a.refusal == expired && a.doubted.refusal == expired
		if a.watch == nil && (expiredAgain || a.doubted.givesNoTime(a.refusal)) {
			a.doubted.refusal = a.refusal
			return
		}
		a.count()
	}
	w := a.watch
	w.open--
	w.refusal, w.clock = a.refusal, newClock()
	w.lasted += time.Since(a.began)
	d.noteLasted(w)
	if a.refusal != 0 && !w.accepted {
		d.expectFirstWatch(w.key.resource)
	}
}

// Listing notes a list, which a client waits for before it watches. So the list gives it more time,
// but only until one has succeeded: the client may be polling. ended takes the status that the client
// got, or 0.
func (d *Detector) Listing(r Request) (ended func(status int)) {
	keys := []key{r.key(), r.firstKey()}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, k := range keys {
		d.lists[k]++
	}
	return func(status int) {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, k := range keys {
			if d.lists[k]--; d.lists[k] == 0 {
				delete(d.lists, k)
			}
			if w := d.watches[k]; w != nil && w.open == 0 {
				w.listed(r.NextPage, status)
			}
		}
	}
}

func (w *watch) listed(nextPage bool, status int) {
	isFirstList := w.lists == 0 || nextPage && w.lists == 1
	switch refusal := refusalOf(status); {
	case status == http.StatusOK:
		if w.refusal == expired {
			w.refusal = 0
		}
		if !nextPage {
			w.lists++
		}
	case w.givesNoTime(refusal):
		w.refusal = refusal
		return
	case isFirstList:
		w.lists = 0 // The client must begin again.
	}
	if isFirstList && !w.abandoned {
		w.since = time.Now()
	}
}

// busy reports whether the client has a watch open, or waits for its first list. It needs the mutex.
func (d *Detector) busy(w *watch) bool {
	waitsForList := d.lists[w.key] > 0 && w.lists == 0 && !w.givesNoTime(w.refusal)
	return w.open > 0 || waitsForList
}
