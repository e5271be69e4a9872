package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// looks is how often the server is asked about a missing watch's resource,
	// within AbandonAfter.
	looks = 6

	// maxInterests bounds the memory for a client that never repeats a watch.
	maxInterests = 10_000
)

// absences notices a watch that has ended and was not opened again. No proxy can
// mend that, but it can tell.
type absences struct {
	healer *Healer
	fatal  chan struct{}
	warned map[discovery.Query]bool // that it is not found

	notBefore map[subject]time.Time // the next look at a place, as the server has asked

	mu        sync.Mutex
	interests map[subject]*interest
	expected  map[schema.GroupResource]bool
}

// subject is equal for a watch and its reopening.
type subject struct {
	resource                  schema.GroupResource
	namespace, labels, fields string
	metadataOnly              bool
}

type interest struct {
	call      call
	open      int
	ended     time.Time
	since     time.Time // from when the client has had no excuse
	listed    bool      // a list has been the excuse once
	abandoned bool
}

func subjectOf(c *call) subject {
	s := &c.selection
	return subject{resourceOf(c), s.Namespace, s.Labels, s.Fields, c.shape == metadata}
}

func newAbsences(h *Healer) *absences {
	return &absences{
		healer: h, fatal: make(chan struct{}, 1), warned: map[discovery.Query]bool{}, notBefore: map[subject]time.Time{},
		interests: map[subject]*interest{}, expected: map[schema.GroupResource]bool{},
	}
}

// watching notes an attempt to watch, until ended is called. One that is refused
// counts too: the client is still trying.
func (a *absences) watching(c call) (ended func()) {
	s := subjectOf(&c)
	a.mu.Lock()
	defer a.mu.Unlock()
	in := a.interests[s]
	if in == nil {
		// A watch that was never seen before may take the place of one that has
		// just ended, with other selectors.
		maps.DeleteFunc(a.interests, func(old subject, in *interest) bool {
			return in.open == 0 && old.resource == s.resource && (old.namespace == s.namespace || s.namespace == "")
		})
		if in = new(interest); len(a.interests) < maxInterests {
			a.interests[s] = in
		}
	}
	if in.abandoned {
		a.healer.config.Logger.Info("abandoned watch is open again", "stream", c.name())
	}
	*in = interest{call: c, open: in.open + 1}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		in.open--
		in.ended, in.since = time.Now(), time.Now()
	}
}

// listed notes a list, which a client makes on its way back to a watch. But one
// that lists again and again is not on its way.
func (a *absences) listed(c call, succeeded bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if in := a.interests[subjectOf(&c)]; in != nil && in.open == 0 && (!succeeded || !in.listed || c.token != "") {
		in.since, in.listed = time.Now(), in.listed || succeeded
	}
}

func (a *absences) run(ctx context.Context) {
	after := a.healer.config.AbandonAfter
	pending := a.resolve(ctx, a.healer.config.Expect)
	for wait := after / looks; backoff.Sleep(ctx, wait) == nil; {
		a.healer.views.expire(time.Now())
		pending = a.resolve(ctx, pending)

		wait = after / looks
		maps.DeleteFunc(a.notBefore, func(_ subject, t time.Time) bool { return !time.Now().Before(t) })
		served := map[subject]bool{}
		for s, in := range a.missing() {
			place := subject{resource: s.resource, namespace: s.namespace}
			if _, asked := served[place]; !asked {
				served[place] = a.served(ctx, place, in.call.selection)
			}
			if left := a.judge(s, served[place]); left > 0 {
				wait = min(wait, max(left, after/(4*looks)))
			}
		}
	}
}

// missing returns copies of the interests that have had no watch for a moment.
func (a *absences) missing() map[subject]interest {
	a.mu.Lock()
	defer a.mu.Unlock()
	missing := map[subject]interest{}
	for s, in := range a.interests {
		if in.open == 0 && !in.abandoned && time.Since(in.ended) >= a.healer.config.AbandonAfter/looks {
			missing[s] = *in
		}
	}
	return missing
}

// served reports whether the client's watch would work, if it made it now.
func (a *absences) served(ctx context.Context, place subject, s api.Selection) bool {
	ctx, cancel := context.WithTimeout(ctx, a.healer.config.MaxSilence/3)
	defer cancel()
	if time.Now().Before(a.notBefore[place]) || a.healer.client.Pace(ctx) != nil {
		return false
	}
	s.Media = api.Metadata
	resp, err := a.healer.client.Do(ctx, s.Probe().Watch("", time.Second))
	if failure, ok := errors.AsType[*api.Error](err); ok {
		a.notBefore[place] = time.Now().Add(failure.RetryAfter)
	}
	if err != nil {
		return false
	}
	resp.Close()
	return s.Namespace == "" || !a.healer.discovery.NamespaceMissing(ctx, s.Namespace)
}

// judge returns how long a watch has left to come back.
func (a *absences) judge(s subject, served bool) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	in := a.interests[s]
	if in == nil || in.open > 0 {
		return 0
	}
	after, expected := a.healer.config.AbandonAfter, a.expected[s.resource]
	if !served {
		// It may be served again just before the next look.
		if in.since = time.Now().Add(after / looks); !expected && time.Since(in.ended) > time.Hour {
			delete(a.interests, s)
		}
		return 0
	}
	if left := after - time.Since(in.since); left > 0 {
		return left
	}

	in.abandoned = true
	a.healer.tallies.of(s.resource).abandoned.Add(1)
	a.healer.config.Logger.Warn("watch was abandoned by the client", "stream", in.call.name(), "after", time.Since(in.ended).Round(time.Second), "expected", expected)
	if expected {
		select {
		case a.fatal <- struct{}{}:
		default:
		}
	} else {
		delete(a.interests, s)
	}
	return 0
}

// resolve finds the expected resources, and returns those that are not there yet.
func (a *absences) resolve(ctx context.Context, queries []discovery.Query) (pending []discovery.Query) {
	for _, q := range queries {
		r, err := a.healer.discovery.Finder(q, discovery.Type{}, func() []string { return nil }).Find(ctx)
		if err != nil {
			if pending = append(pending, q); ctx.Err() == nil && api.CauseOf(err) != api.Unreachable && !a.warned[q] {
				a.warned[q] = true
				a.healer.config.Logger.Warn("expected resource is not found yet", "resource", q.String(), "error", err)
			}
			continue
		}
		a.mu.Lock()
		a.expected[r.GroupResource()] = true
		a.mu.Unlock()
	}
	return pending
}

// Abandoned returns the expected watches that are abandoned, by name. Err says so.
func (h *Healer) Abandoned() []stream.Status {
	a := h.absences
	a.mu.Lock()
	defer a.mu.Unlock()
	var all []stream.Status
	for s, in := range a.interests {
		if in.abandoned {
			all = append(all, stream.Status{
				Name: in.call.name(), Resource: in.call.selection.Resource, Namespace: s.namespace, Since: in.ended,
				Err: fmt.Errorf("the client's watch of %s ended %v ago, and it has not opened another", in.call.name(), time.Since(in.ended).Round(time.Second)),
			})
		}
	}
	slices.SortFunc(all, byName)
	return all
}

// Abandonments is signalled when an expected watch is abandoned.
func (h *Healer) Abandonments() <-chan struct{} { return h.absences.fatal }

// ForgetClient starts afresh, for a client that has been started again: nothing is
// expected of it before its first watch.
func (h *Healer) ForgetClient() {
	a := h.absences
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.interests)
	select {
	case <-a.fatal:
	default:
	}
}
