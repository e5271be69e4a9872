package simtest_test

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func (s *campaign) written(namespace string) []check.Write {
	return s.c.Writes(s.resource, simapi.Selection{Namespace: namespace, Labels: visible})
}

// judge judges each stream's events. In a lossless round none may be missing.
func (s *campaign) judge(lossless bool) {
	for _, namespace := range s.namespaces {
		hidden := s.restored || s.withheld
		round := check.Round{Written: s.written(namespace), Before: s.before[namespace], Continued: s.rounds > 0, Exceptions: check.Exceptions{
			Gap:            !lossless && s.historyLost(namespace),
			Hidden:         hidden,
			NoInferredFlag: !s.client.hasInferredFlag(),
			Redelivered:    hidden && s.mistyped,
		}}
		events := slices.DeleteFunc(s.delivered.All(), func(e check.Event) bool { return namespace != "" && e.Namespace != namespace })
		holds(s.t, s.client.judgeStream(namespace, round, events))
	}
}

// judgeStream is for a client that is to deliver every change.
func (*campaign) judgeStream(_ string, r check.Round, events []check.Event) error {
	_, err := r.Judge(events)
	return err
}

// historyLost reports whether anything but the client has cost one stream history in
// this round. The server and the path say so, and the client has no say.
func (s *campaign) historyLost(namespace string) bool {
	if s.restored || s.withheld || s.c.Expiries()[namespace] > s.expiries[namespace] {
		return true
	}
	var failingSince time.Time // since when no watch has worked
	requests := s.requests.All()
	slices.SortStableFunc(requests, func(a, b faults.Request) int { return cmp.Compare(a.ID, b.ID) })
	for _, r := range requests {
		if r.Verb != faults.VerbWatch || r.IsStreamingList() || r.Namespace != namespace {
			continue
		}
		if r.Status == http.StatusGone || r.ErrorCode == http.StatusGone || slices.Contains(r.Faults, faults.VersionTooLarge().String()) {
			return true // The path has answered in the server's place.
		}
		switch {
		case len(r.Faults) == 0:
			failingSince = time.Time{}
		case r.Faults[0] == faults.Refuse().String():
			// An outage stops the lists too.
		case failingSince.IsZero():
			failingSince = r.Start
		}
		if !failingSince.IsZero() && r.End.Sub(failingSince) >= maxSilence/2 {
			return true // History that no watch can bring counts as gone.
		}
	}
	return false
}

// asked returns the requests of the streams since a time.
func (s *campaign) asked(since time.Time, namespaces ...string) (asked []check.Request) {
	for _, r := range s.requests.All() {
		if r.Namespace == metav1.NamespaceDefault {
			r.Namespace = "" // A version read for all namespaces is made there.
		}
		if r.Start.After(since) && !r.IsContinuePage() && slices.Contains(namespaces, r.Namespace) && !findsResource(r) {
			request := record.Request(r)
			if request.Stream = r.Namespace; len(s.namespaces) > 1 && r.Query.Get("limit") == "1" && !r.Query.Has("fieldSelector") {
				request.Stream = "the search in " + r.Namespace // It may be made for another stream.
			}
			asked = append(asked, request)
		}
	}
	slices.SortStableFunc(asked, func(a, b check.Request) int { return a.At.Compare(b.At) })
	return asked
}

// findsResource is true of discovery, and of the watch of CRDs that wakes it.
func findsResource(r faults.Request) bool {
	return r.Verb == faults.VerbDiscovery || r.Resource.Resource == "customresourcedefinitions"
}
