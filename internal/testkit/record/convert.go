// Package record notes what the product does, in the form that package check judges.
package record

import (
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// Change describes a change to an object.
func Change(typ check.Type, o metav1.Object) check.Change {
	return check.Change{Type: typ, Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID()), ResourceVersion: o.GetResourceVersion()}
}

// Event converts an event of the library.
func Event[T any](e steadywatch.Event[T]) check.Event {
	change := check.Change{Type: check.Type(e.Type), Namespace: e.Namespace, Name: e.Name, UID: string(e.UID), ResourceVersion: e.ResourceVersion}
	return check.Event{Change: change, ID: e.ID, Initial: e.Initial, Inferred: e.Inferred, AlertKey: e.AlertKey}
}

// ParseEvent reads an event as the command writes it in JSON.
func ParseEvent(text []byte) (check.Event, error) {
	var e struct {
		Type              check.Type
		ID                string
		Initial, Inferred bool
		Object            metav1.PartialObjectMetadata
	}
	err := json.Unmarshal(text, &e)
	return check.Event{Change: Change(e.Type, &e.Object), ID: e.ID, Initial: e.Initial, Inferred: e.Inferred}, err
}

// Sample is as healthy as the worst of the streams.
func Sample(at time.Time, streams []steadywatch.Status) check.Sample {
	sample := check.Sample{At: at, Live: len(streams) > 0, LastProof: at}
	for i, s := range streams {
		sample.Live = sample.Live && s.Live
		sample.MaxSilence = max(sample.MaxSilence, s.MaxSilence)
		if i == 0 || s.LastProof.Before(sample.LastProof) {
			sample.LastProof = s.LastProof
		}
		if s.Err != nil {
			sample.Cause = s.Err.Error()
		}
	}
	return sample
}

// Request converts a request that the fault proxy has seen.
func Request(r faults.Request) check.Request {
	lists := r.Verb == faults.VerbList || r.Verb == faults.VerbDiscovery || r.IsStreamingList()
	stream := r.Path + "?" + r.Query.Get("labelSelector") + "&" + r.Query.Get("fieldSelector")
	return check.Request{Stream: stream, At: r.Start, Lists: lists, Answered: r.End, RetryAfter: r.RetryAfter}
}

// Requests returns those that [check.Polite] counts, without some verbs.
func Requests(requests []faults.Request, except ...faults.Verb) (counted []check.Request) {
	for _, r := range requests {
		if !r.IsContinuePage() && !slices.Contains(except, r.Verb) {
			counted = append(counted, Request(r))
		}
	}
	slices.SortStableFunc(counted, func(a, b check.Request) int { return a.At.Compare(b.At) })
	return counted
}
