package metrics

import (
	"strings"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// resource is all the streams of one resource, taken together.
type resource struct {
	steadywatch.Stats
	live, notLive uint64
	objects       int
	oldestProof   time.Time // among the streams that have had one
	silence       time.Duration
	lag           time.Duration
}

// summarize returns the resources by the value of their label.
func summarize(streams []steadywatch.Status, counts []steadywatch.Stats) map[string]*resource {
	resources := map[string]*resource{}
	for _, s := range counts {
		resources[s.Resource.String()] = &resource{Stats: s}
	}
	for _, s := range streams {
		name := resourceOf(s)
		if resources[name] == nil && resources[stream.OtherResources] != nil {
			name = stream.OtherResources // A Healer's client has asked for too many names.
		}
		if resources[name] == nil {
			resources[name] = new(resource)
		}
		resources[name].add(s)
	}
	return resources
}

// resourceOf falls back on the user's spelling, which is the first word of a
// stream's name. The rest would be a namespace.
func resourceOf(s steadywatch.Status) string {
	if s.Resource.Empty() {
		spelling, _, _ := strings.Cut(s.Name, " ")
		return spelling
	}
	return s.Resource.GroupResource().String()
}

func (r *resource) add(s steadywatch.Status) {
	if s.Live {
		r.live++
	} else {
		r.notLive++
	}
	r.objects += s.Objects
	r.lag = max(r.lag, s.Lag)
	if !s.LastProof.IsZero() && (r.oldestProof.IsZero() || s.LastProof.Before(r.oldestProof)) {
		r.oldestProof = s.LastProof
	}
}
