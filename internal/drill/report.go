package drill

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A Verdict is how a drill went.
type Verdict string

// The verdicts.
const (
	Passed   Verdict = "passed"
	Failed   Verdict = "failed"
	NotTried Verdict = "not-tried"
)

// A Report is the results of a run. Its JSON may only gain fields.
type Report struct {
	Watches  []Watch    `json:"watches"`
	Results  []Result   `json:"results"`
	Untested []Untested `json:"untested,omitempty"`
	Passed   int        `json:"passed"`
	Failed   int        `json:"failed"`
	NotTried int        `json:"notTried"`
	Seconds  float64    `json:"totalSeconds"`
}

// An Outcome is a verdict and its figures.
type Outcome struct {
	Verdict  Verdict  `json:"verdict"`
	Seconds  *float64 `json:"seconds"`  // from the end of the fault until the watch was back; nil if it was not
	Requests int      `json:"requests"` // after the first that was hit
	Reason   Reason   `json:"reason,omitempty"`
	Message  string   `json:"message,omitempty"`
}

// A Result is one drill: its worst watch, and then each.
type Result struct {
	Fault string `json:"fault"`
	Outcome
	Took    float64       `json:"totalSeconds"`
	Watches []WatchResult `json:"watches"`

	late []Watch // see [baseline.lateWatches]
}

// A WatchResult is one watch in one drill.
type WatchResult struct {
	Watch
	Outcome
}

func (r *Report) add(result Result) {
	r.Results = append(r.Results, result)
	switch result.Verdict {
	case Passed:
		r.Passed++
	case Failed:
		r.Failed++
	case NotTried:
		r.NotTried++
	}
}

func newResult(d Drill, checks []*watchCheck, took time.Duration) Result {
	result := Result{Fault: d.Name, Took: seconds(took)}
	if len(checks) == 0 {
		return result
	}
	with := map[Verdict][]Watch{}
	for _, c := range checks {
		result.Watches = append(result.Watches, WatchResult{c.watch, c.outcome})
		with[c.outcome.Verdict] = append(with[c.outcome.Verdict], c.watch)
	}
	worst := slices.MaxFunc(result.Watches, func(a, b WatchResult) int { return a.compare(b.Outcome) })
	result.Outcome = worst.Outcome
	switch failed, missed := with[Failed], with[NotTried]; {
	case len(failed) > 1 && len(failed) < len(checks):
		result.Message = fmt.Sprintf("%v and %d more: %s", worst.Watch, len(failed)-1, result.Message)
	case len(failed) == 1 && len(checks) > 1:
		result.Message = fmt.Sprintf("%v: %s", worst.Watch, result.Message)
	case result.Verdict == Passed && len(missed) > 0:
		result.Message = "Not tried on " + Join(missed) + "."
	}
	return result
}

// compare orders outcomes by importance: a failure is greatest, and then the slowest pass.
func (o Outcome) compare(other Outcome) int {
	order := []Verdict{NotTried, Passed, Failed}
	if o.Verdict == Passed && other.Verdict == Passed && o.Seconds != nil && other.Seconds != nil {
		return cmp.Compare(*o.Seconds, *other.Seconds)
	}
	return cmp.Compare(slices.Index(order, o.Verdict), slices.Index(order, other.Verdict))
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
