package steadywatch_test

import (
	"net/http"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/check"
	"github.com/steadywatch/steadywatch/internal/simapi"
)

func (s *soak) histories() []check.History {
	var all []check.History
	for _, namespace := range s.namespaces {
		all = append(all, check.History{
			Written:   s.c.Written(s.resource, simapi.Selection{Namespace: namespace, Labels: visible}),
			Delivered: slices.DeleteFunc(s.delivered.all(), func(e check.Event) bool { return namespace != "" && e.Namespace != namespace }),
		})
	}
	return all
}

// judge judges each stream's events. whole says that the client had no excuse for
// missing any.
func (s *soak) judge(before []check.History, whole bool) {
	for i, h := range s.histories() {
		h.Before = len(before[i].Written)
		// A watch that goes on past a restore or a dropped event cannot know it.
		unaware := s.restored || s.withheld
		if unaware && s.mistyped {
			h.Delivered = withoutRestatements(h.Delivered)
		}
		if whole && !unaware {
			holds(s.t, check.Lossless(h))
			continue
		}
		for j := range h.Delivered {
			h.Delivered[j].Inferred = h.Delivered[j].Inferred || unaware || !s.client.marks()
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

// judgeRequests judges the requests of each stream, from one restart to the next.
func (s *soak) judgeRequests() {
	var from time.Time
	for _, to := range append(s.restarts.all(), time.Now()) {
		for _, namespace := range s.namespaces {
			own := func(r faults.Request) bool { return r.Namespace == namespace && r.Verb != faults.VerbDiscovery }
			// Audits and probes run beside the watch, and none hears another's Retry-After.
			for _, probe := range []bool{false, true} {
				holds(s.t, check.Polite(s.asked(from, to, func(r faults.Request) bool {
					return own(r) && r.Verb == faults.VerbWatch && !r.IsStreamingList() && r.Query.Has("fieldSelector") == probe
				})))
			}
			for _, lists := range []bool{false, true} { // They have a budget of their own, too.
				all := s.asked(from, to, func(r faults.Request) bool {
					return own(r) && (r.Verb == faults.VerbList || r.IsStreamingList()) == lists
				})
				for i := range all {
					all[i].RetryAfter = 0
				}
				holds(s.t, check.Polite(all))
			}
		}
		from = to
	}
}

func (s *soak) asked(from, to time.Time, match func(faults.Request) bool) (asked []check.Request) {
	for _, r := range s.withSearchesShared(s.requests.all()) {
		if r.Start.After(from) && r.Start.Before(to) && !r.IsContinuePage() && match(r) {
			asked = append(asked, check.Request{At: r.Start, RetryAfter: r.RetryAfter})
		}
	}
	slices.SortStableFunc(asked, func(a, b check.Request) int { return a.At.Compare(b.At) })
	return asked
}

// withSearchesShared charges the one-object lists that follow a 404 to the streams by
// turns. All of them search for their resource in the same namespace.
func (s *soak) withSearchesShared(requests []faults.Request) []faults.Request {
	const longestPause = 4 * time.Second
	var lost time.Time
	searches := 0
	for i, r := range requests {
		if r.Namespace != "" && r.Query.Get("limit") == "1" && r.Start.Sub(lost) < longestPause {
			requests[i].Namespace = s.namespaces[searches%len(s.namespaces)]
			searches++
		}
		if r.Status == http.StatusNotFound || r.ErrorCode == http.StatusNotFound {
			lost = r.End
		}
	}
	return requests
}
