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

func clock(t time.Time) string { return t.Format("15:04:05.000") }

// A stream is the record of one resource of one subject, in this round.
type stream struct {
	events  []check.Event
	samples []check.Sample
}

// A history is what a subject has done in this round.
type history struct {
	reported chan struct{} // wakes whoever waits for the next event

	mu       sync.Mutex
	streams  map[string]*stream
	requests []faults.Request // that have ended
	log      []string
	crashes  []time.Time
	problems []error // that need no checker
}

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) stream(resource string) (s stream) {
	h.locked(func() {
		s = stream{slices.Clone(h.streams[resource].events), slices.Clone(h.streams[resource].samples)}
	})
	return s
}

func (h *history) addProblem(err error) { h.locked(func() { h.problems = append(h.problems, err) }) }

func (h *history) addEvent(resource string, e check.Event) {
	e.At = time.Now()
	select {
	case h.reported <- struct{}{}:
	default:
	}
	h.locked(func() { h.streams[resource].events = append(h.streams[resource].events, e) })
}

func (h *history) addRequest(request faults.Request) {
	if !request.End.IsZero() {
		h.locked(func() { h.requests = append(h.requests, request) })
	}
}

func (h *history) addOutput(text []byte) {
	var l line[metav1.PartialObjectMetadata]
	if err := json.Unmarshal(text, &l); err != nil || l.Error != "" || l.Object == nil {
		h.addProblem(errors.Join(fmt.Errorf("a line is no valid event: %s", text), err))
		return
	}
	e := check.Event{Change: changeOf(l.Type, l.Object), ID: l.ID, Initial: l.Initial, Inferred: l.Inferred, AlertKey: l.AlertKey}
	if l.OldObject != nil {
		e.OldVersion = changeOf(check.Modified, l.OldObject).ResourceVersion
	}
	h.addEvent(l.Resource, e)
}

func (h *history) noteCrash() {
	h.locked(func() {
		h.crashes = append(h.crashes, time.Now())
		for _, s := range h.streams {
			if len(s.events) > 0 {
				s.events[len(s.events)-1].BeforeCrash = true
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
