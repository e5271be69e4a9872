package drill

import (
	"net/http"
	"testing"

	"github.com/steadywatch/steadywatch/faults"
)

func TestOnlyAnEventsVersionMayBeReplayed(t *testing.T) {
	list := func(version string) request {
		return request{Request: faults.Request{Verb: faults.VerbList, Status: http.StatusOK, LastResourceVersion: version}}
	}
	watch := func(from, received string) request {
		return request{Request: faults.Request{Verb: faults.VerbWatch, Status: http.StatusOK, ResourceVersion: from}, received: received}
	}
	for name, c := range map[string]struct {
		before  []request
		replays bool
	}{
		"an event's":                {[]request{list("5"), watch("5", "9")}, false},
		"an event's and an audit's": {[]request{list("5"), watch("5", "9"), list("9")}, false},
		"a list's":                  {[]request{list("9"), watch("9", "")}, true},
		"two versions":              {[]request{list("5"), watch("5", "10")}, true},
	} {
		var v versionRange
		for _, r := range c.before {
			v.add(r, true)
		}
		if _, found := v.check(watch("8", ""), true); found != c.replays {
			t.Errorf("%s: a watch from 8 fails: %v, want %v", name, found, c.replays)
		}
	}
}
