package check

import "time"

// Sample is a stream's status at one moment.
type Sample struct {
	At        time.Time
	Live      bool
	LastProof time.Time
	Cause     string // the text of the last error, if any
}

// Outage is a time during which the server did not serve the stream.
type Outage struct{ From, To time.Time }

// Timeline is the record of one stream's health.
type Timeline struct {
	MaxSilence time.Duration
	Outages    []Outage
	Samples    []Sample // in order of time

	// Ended says that Run returned before it was cancelled, and Err with what.
	Ended bool
	Err   error
}

// Loud checks that a stream is never called live without recent proof, that an
// outage is reported with a cause within MaxSilence, and that Run did not return
// nil. An outage that long must have been sampled.
func Loud(t Timeline) error {
	if t.Ended && t.Err == nil {
		return broke(ErrLoud, "Run returned nil")
	}
	for i, s := range t.Samples {
		if age := s.At.Sub(s.LastProof); s.Live && age > t.MaxSilence {
			return broke(ErrLoud, "sample %d is live, %v after the last proof", i, age)
		}
	}
	for _, o := range t.Outages {
		due, sampled := o.From.Add(t.MaxSilence), false
		for _, s := range t.Samples {
			if !s.At.After(due) || s.At.After(o.To) {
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
		if !sampled && o.To.After(due) {
			return broke(ErrLoud, "no sample shows the outage of %v", o.To.Sub(o.From))
		}
	}
	return nil
}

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
