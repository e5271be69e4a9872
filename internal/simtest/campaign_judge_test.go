package simtest_test

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func (s *soak) histories() []check.History {
	var all []check.History
	for _, namespace := range s.namespaces {
		all = append(all, check.History{
			Written:   s.c.Written(s.resource, simapi.Selection{Namespace: namespace, Labels: visible}),
			Delivered: slices.DeleteFunc(s.delivered.All(), func(e check.Event) bool { return namespace != "" && e.Namespace != namespace }),
		})
	}
	return all
}

// judge judges each stream's events. In a gentle round there is no excuse for
// missing any.
func (s *soak) judge(before []check.History, gentle bool) {
	for i, h := range s.histories() {
		h.Before = len(before[i].Written)
		if h.Hidden = s.restored || s.withheld; h.Hidden && s.mistyped {
			h.Delivered = withoutRestatements(h.Delivered)
		}
		if gentle || !s.historyLost(s.namespaces[i]) {
			holds(s.t, check.Lossless(h))
			continue
		}
		for j := range h.Delivered {
			h.Delivered[j].Inferred = h.Delivered[j].Inferred || !s.client.marks()
		}
		holds(s.t, check.Converged(h))
	}
}

// withoutRestatements drops each inferred Modified that has its object's last version.
// After a restore, or a dropped event that looks like one, a body that the path had
// spoilt is rightly delivered again.
func withoutRestatements(events []check.Event) []check.Event {
	versions := map[string]string{}
	return slices.DeleteFunc(events, func(e check.Event) bool {
		same := versions[e.UID] == e.ResourceVersion
		versions[e.UID] = e.ResourceVersion
		return same && e.Type == check.Modified && e.Inferred
	})
}

// historyLost reports whether anything but the client has cost one stream history in
// this round. The server and the path say so, and the client has no say.
func (s *soak) historyLost(namespace string) bool {
	if s.restored || s.withheld || s.c.Expiries()[namespace] > s.expiries[namespace] {
		return true
	}
	var fruitless time.Time // since when no watch has worked
	requests := s.requests.All()
	slices.SortStableFunc(requests, func(a, b faults.Request) int { return cmp.Compare(a.ID, b.ID) })
	for _, r := range requests {
		if r.Verb != faults.VerbWatch || r.IsStreamingList() || r.Namespace != namespace {
			continue
		}
		if r.Status == http.StatusGone || r.ErrorCode == http.StatusGone || slices.Contains(r.Faults, faults.VersionTooLarge().String()) {
			return true // The path has spoken for the server.
		}
		switch {
		case len(r.Faults) == 0:
			fruitless = time.Time{}
		case r.Faults[0] == faults.Refuse().String():
			// An outage stops the lists too.
		case fruitless.IsZero():
			fruitless = r.Start
		}
		if !fruitless.IsZero() && r.End.Sub(fruitless) >= maxSilence/2 {
			return true // History that no watch can bring is as good as gone.
		}
	}
	return false
}

// judgeRequests judges all the requests of each stream together. A new run has a new
// budget, since it cannot know what the last one asked.
func (s *soak) judgeRequests() {
	var from time.Time
	for _, to := range append(s.restarts.All(), time.Now()) {
		for _, namespace := range s.namespaces {
			holds(s.t, check.Polite(s.asked(from, to, namespace)))
		}
		from = to
	}
}

func (s *soak) asked(from, to time.Time, namespace string) (asked []check.Request) {
	for _, r := range s.requests.All() {
		if r.Start.After(from) && r.Start.Before(to) && !r.IsContinuePage() && r.Namespace == namespace && r.Verb != faults.VerbDiscovery {
			asked = append(asked, record.Request(r))
		}
	}
	slices.SortStableFunc(asked, func(a, b check.Request) int { return a.At.Compare(b.At) })
	return asked
}
