package check

import (
	"cmp"
	"time"
)

// Sample is a stream's status at one moment.
type Sample struct {
	At        time.Time
	Live      bool
	LastProof time.Time
	Cause     string // the text of the last error, if any

	// MaxSilence is the bound that the stream gives for itself. A client that gives
	// none is held to the promised one.
	MaxSilence time.Duration
}

// The bounds that are promised for a stream's silence.
const (
	DefaultMaxSilence  = 30 * time.Second
	BookmarkMaxSilence = 90 * time.Second
	LongestWatch       = 12*time.Minute + DefaultMaxSilence // with time to see that its end is late
)

// Promised returns the bound for a stream that gets bookmarks, among so many quiet
// streams of one cluster value. setting is the user's MaxSilence, or 0.
func Promised(setting time.Duration, quietStreams int) time.Duration {
	if quietStreams > 10 {
		return cmp.Or(setting, BookmarkMaxSilence)
	}
	return cmp.Or(setting, DefaultMaxSilence)
}

// Outage is a time during which the server did not serve the stream.
type Outage struct{ From, To time.Time }

// Timeline is the record of one stream's health.
type Timeline struct {
	MaxSilence time.Duration // what is promised
	Outages    []Outage
	Samples    []Sample // in order of time

	// Ended says that Run returned before it was cancelled, and Err with what.
	Ended bool
	Err   error
}

// Loud checks that a live stream gives a bound no larger than the promised one, that
// its last proof is within that bound, that an outage is reported within it, with a
// cause, and that Run did not return nil. An outage that lasts longer than the promised
// bound must have been sampled.
func Loud(t Timeline) error {
	if t.Ended && t.Err == nil {
		return broke(ErrLoud, "Run returned nil")
	}
	for i, s := range t.Samples {
		switch age := s.At.Sub(s.LastProof); {
		case !s.Live:
		case t.bound(s) > t.MaxSilence:
			return broke(ErrLoud, "sample %d gives a bound of %v, but %v is promised", i, s.MaxSilence, t.MaxSilence)
		case age > t.bound(s):
			return broke(ErrLoud, "sample %d is live, %v after the last proof, with a bound of %v", i, age, t.bound(s))
		}
	}
	for _, o := range t.Outages {
		sampled := false
		for _, s := range t.Samples {
			if s.At.Sub(o.From) <= t.bound(s) || s.At.After(o.To) {
				continue
			}
			sampled = true
			if s.Live {
				return broke(ErrLoud, "still live %v into an outage", s.At.Sub(o.From))
			}
			if s.Cause == "" {
				return broke(ErrLoud, "no cause is given %v into an outage", s.At.Sub(o.From))
			}
		}
		if !sampled && o.To.Sub(o.From) > t.MaxSilence {
			return broke(ErrLoud, "no sample shows the outage of %v", o.To.Sub(o.From))
		}
	}
	return nil
}

func (t Timeline) bound(s Sample) time.Duration { return cmp.Or(s.MaxSilence, t.MaxSilence) }

// Persistent checks that Run did not end, and that the stream was seen live
// again no later than within after the last outage.
func Persistent(t Timeline, within time.Duration) error {
	if t.Ended {
		return broke(ErrPersistent, "Run ended: %v", t.Err)
	}
	var over time.Time
	for _, o := range t.Outages {
		if o.To.After(over) {
			over = o.To
		}
	}
	for _, s := range t.Samples {
		// A proof from before the end would be no sign of recovery.
		if !s.Live || s.LastProof.Before(over) {
			continue
		}
		if took := s.At.Sub(over); len(t.Outages) > 0 && took > within {
			return broke(ErrPersistent, "live again after %v, want at most %v", took, within)
		}
		return nil
	}
	return broke(ErrPersistent, "never live again")
}
