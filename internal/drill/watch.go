package drill

import (
	"net/http"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/resourceversion"
)

// A Watch is what a client follows, through any number of requests.
type Watch struct {
	Resource      string `json:"resource"`  // the plural and the group
	Namespace     string `json:"namespace"` // empty for all
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
}

func watchOf(r faults.Request) Watch {
	return Watch{r.Resource.GroupResource().String(), r.Namespace, r.Query.Get("labelSelector"), r.Query.Get("fieldSelector")}
}

func (w Watch) String() string {
	s := w.Resource
	if w.Namespace != "" {
		s += " in " + w.Namespace
	}
	if selectors := strings.Trim(w.LabelSelector+","+w.FieldSelector, ","); selectors != "" {
		s += " (" + selectors + ")"
	}
	return s
}

func (w Watch) isOf(resource string) bool {
	plural, _, _ := strings.Cut(w.Resource, ".")
	return resource == w.Resource || resource == plural
}

func (w Watch) isCustom() bool {
	q, err := discovery.Parse(w.Resource)
	return err == nil && strings.Contains(w.Resource, ".") && q.Builtin().Empty()
}

// concerns reports whether r is one of the watch's own requests, or one that all need.
func (w Watch) concerns(r faults.Request) bool {
	return isShared(r) || isListOrWatch(r) && watchOf(r) == w
}

func isShared(r faults.Request) bool {
	return r.Verb == faults.VerbDial || r.Verb == faults.VerbDiscovery
}

func isListOrWatch(r faults.Request) bool {
	return r.Verb == faults.VerbList || r.Verb == faults.VerbWatch
}

// asksForState reports whether r is a list of either kind. One that stops at its
// first object only asks how far the server has come, and so does the engine's own version read.
func asksForState(r faults.Request) bool {
	if r.Verb == faults.VerbList && isProbe(r) {
		return false
	}
	return r.IsStreamingList() || r.Verb == faults.VerbList && (r.Query.Get("limit") != "1" || r.IsContinuePage())
}

func isProbe(r faults.Request) bool {
	return strings.Contains(r.Query.Get("fieldSelector"), "metadata.name=steadywatch-probe")
}

// isTestWatch reports whether r is the engine's side request that shows whether a server keeps to timeouts.
func isTestWatch(r faults.Request) bool {
	return r.Verb == faults.VerbWatch && r.ResourceVersion == "0" && r.Query.Get("timeoutSeconds") == "1"
}

// broughtState reports whether r is a list that the client got.
func broughtState(r faults.Request) bool {
	return asksForState(r) && r.Accepted() && r.ErrorCode == 0 && (r.LastResourceVersion != "" || r.EndedBy == faults.ByServer)
}

func namesVersion(r faults.Request) bool { return r.ResourceVersion != "" && r.ResourceVersion != "0" }

func isExpired(r faults.Request) bool {
	return r.Status == http.StatusGone || r.ErrorCode == http.StatusGone
}

// isTrue reads a boolean parameter as the server does.
// See https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/runtime/conversion.go#L83
func isTrue(value string) bool {
	return value != "" && value != "0" && !strings.EqualFold(value, "false")
}

// newer returns the later of two versions, of which either may be empty.
func newer(a, b string) string {
	if a == "" || resourceversion.Older(a, b) {
		return b
	}
	return a
}

// stableAfter is how long a watch must last to count: just under the least timeout.
const stableAfter = 900 * time.Millisecond

// isStable reports whether r is a watch that has lasted, counting no time before
// since. It is open, or the server has only just ended it.
func isStable(r faults.Request, since, now time.Time) bool {
	if r.Verb != faults.VerbWatch || !r.Accepted() || r.ErrorCode != 0 {
		return false
	}
	if r.Start.After(since) {
		since = r.Start
	}
	if r.End.IsZero() {
		return now.Sub(since) >= stableAfter
	}
	return r.EndedBy == faults.ByServer && r.End.Sub(since) >= stableAfter && now.Sub(r.End) < stableAfter
}
