package soak

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// An event is one that a subject has reported.
type event struct {
	check.Event
	old string // the version of the previous body, if it came too
	at  time.Time

	// lastWords marks the last event of a stream before its process was killed.
	lastWords bool
}

func (e event) String() string {
	return fmt.Sprintf("%s %v id=%.8s initial=%t inferred=%t last=%t", clock(e.at), e.Change, e.ID, e.Initial, e.Inferred, e.lastWords)
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }

// A stream is the record of one resource of one subject, in this round.
type stream struct {
	events  []event
	samples []check.Sample
}

// A record is what a subject has done in this round.
type record struct {
	reported chan struct{} // wakes whoever waits for the next event

	mu       sync.Mutex
	streams  map[string]*stream
	requests []faults.Request // that have ended
	log      []string
	troubles []error // that need no checker
}

func (r *record) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *record) stream(resource string) (s stream) {
	r.locked(func() {
		s = stream{slices.Clone(r.streams[resource].events), slices.Clone(r.streams[resource].samples)}
	})
	return s
}

func (r *record) complain(err error) { r.locked(func() { r.troubles = append(r.troubles, err) }) }

func (r *record) addEvent(resource string, e event) {
	e.at = time.Now()
	select {
	case r.reported <- struct{}{}:
	default:
	}
	r.locked(func() { r.streams[resource].events = append(r.streams[resource].events, e) })
}

func (r *record) addRequest(request faults.Request) {
	if !request.End.IsZero() {
		r.locked(func() { r.requests = append(r.requests, request) })
	}
}

func (r *record) addOutput(text []byte) {
	var l line[metav1.PartialObjectMetadata]
	if err := json.Unmarshal(text, &l); err != nil || l.Error != "" || l.Object == nil {
		r.complain(errors.Join(fmt.Errorf("a line is no sound event: %s", text), err))
		return
	}
	e := event{Event: check.Event{Change: changeOf(l.Type, l.Object), ID: l.ID, Initial: l.Initial, Inferred: l.Inferred}}
	if l.OldObject != nil {
		e.old = changeOf(check.Modified, l.OldObject).ResourceVersion
	}
	r.addEvent(l.Resource, e)
}

func (r *record) noteCrash() {
	r.locked(func() {
		for _, s := range r.streams {
			if len(s.events) > 0 {
				s.events[len(s.events)-1].lastWords = true
			}
		}
	})
}

// lines is a writer that passes on whole lines. One that a kill has cut short was
// never acknowledged.
type lines struct {
	each    func([]byte)
	pending []byte
}

func (l *lines) Write(p []byte) (int, error) {
	l.pending = append(l.pending, p...)
	for {
		text, rest, whole := bytes.Cut(l.pending, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		l.each(text)
		l.pending = rest
	}
}
