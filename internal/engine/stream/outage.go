package stream

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const (
	// reminder is how often an outage that goes on is mentioned again.
	reminder = 10 * time.Minute

	// A path that flaps gets this many outages announced at once, and then one a
	// minute. One that lasts longer than a flap is always announced.
	outageBurst = 10
	flap        = 10 * time.Second
)

// outage decides which failures are worth a line in the log.
type outage struct {
	budget    *rate.Limiter
	began     time.Time // zero while all is well
	announced time.Time
	causes    []api.Cause // that have been announced
}

func newOutage() outage {
	return outage{budget: rate.NewLimiter(rate.Every(time.Minute), outageBurst)}
}

// note takes a failure, and reports whether to announce it.
func (o *outage) note(cause api.Cause, now time.Time) bool {
	if o.began.IsZero() {
		o.began = now
	}
	var isNew bool
	switch {
	case o.announced.IsZero():
		isNew = o.budget.AllowN(now, 1) || now.Sub(o.began) >= flap
	case !slices.Contains(o.causes, causeGroup(cause)):
		isNew = o.budget.AllowN(now, 1)
	default:
		isNew = now.Sub(o.announced) >= reminder
	}
	if isNew {
		o.announced = now
		if !slices.Contains(o.causes, causeGroup(cause)) {
			o.causes = append(o.causes, causeGroup(cause))
		}
	}
	return isNew
}

// causeGroup treats all failures of a connection as one cause.
func causeGroup(cause api.Cause) api.Cause {
	if cause == api.Broken || cause == api.Closed || cause == api.Stalled {
		return api.Unreachable
	}
	return cause
}

func (o *outage) end(now time.Time) (lasted time.Duration, announced bool) {
	lasted, announced = now.Sub(o.began), !o.announced.IsZero()
	*o = outage{budget: o.budget}
	return lasted, announced
}
