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

	// DeadAndGreen is a failure that left the client blind while it passed its probe.
	DeadAndGreen Verdict = "dead-and-green"
)

func (v Verdict) isFailure() bool { return v == Failed || v == DeadAndGreen }

// A Report is the results of a run. Its JSON may only gain fields.
type Report struct {
	Watches  []Watch    `json:"watches"`
	Results  []Result   `json:"results"`
	Untested []Untested `json:"untested,omitempty"`
	Passed   int        `json:"passed"`
	Failed   int        `json:"failed"` // with those that are dead and green
	NotTried int        `json:"notTried"`
	Skipped  []string   `json:"skipped,omitempty"` // the drills that the user has left out
	Seconds  float64    `json:"totalSeconds"`

	// Of the drills that left the client blind, in how many it passed its probe, and failed it.
	Probed       bool `json:"probed,omitempty"`
	DeadAndGreen int  `json:"deadAndGreen,omitempty"`
	ProbeFailed  int  `json:"probeFailed,omitempty"`

	unhealed []string // the failures that no line heals
	proxied  bool     // see [Options.Proxied]
}

// An Outcome is a verdict and its figures.
type Outcome struct {
	Verdict  Verdict  `json:"verdict"`
	Seconds  *float64 `json:"seconds"`  // from the end of the fault until the watch was back; nil if it was not
	Requests int      `json:"requests"` // after the first that was hit
	Reason   Reason   `json:"reason,omitempty"`
	Message  string   `json:"message,omitempty"`

	ProbeFailed bool `json:"probeFailed,omitempty"` // the client was blind, and its probe said so
}

// A Result is one drill: its worst watch, and then each.
type Result struct {
	Fault string `json:"fault"`
	Outcome
	Heal    string        `json:"heal,omitempty"` // the command line that heals a failure, if one does
	Took    float64       `json:"totalSeconds"`
	Watches []WatchResult `json:"watches"`

	checks []*watchCheck
	late   []Watch // see [baseline.lateWatches]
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
	case DeadAndGreen:
		r.Failed++
		r.DeadAndGreen++
	case NotTried:
		r.NotTried++
	}
	if result.ProbeFailed {
		r.ProbeFailed++
	}
}

func notTried(d Drill, why string) Result {
	return Result{Fault: d.Name, Outcome: Outcome{Verdict: NotTried, Message: why}, Watches: []WatchResult{}}
}

func newResult(d Drill, checks []*watchCheck, took time.Duration) Result {
	result := Result{Fault: d.Name, Took: seconds(took), checks: checks}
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
	result.ProbeFailed = result.Verdict != DeadAndGreen && slices.ContainsFunc(result.Watches, func(w WatchResult) bool { return w.ProbeFailed })
	switch failed, missed := slices.Concat(with[Failed], with[DeadAndGreen]), with[NotTried]; {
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
	order := []Verdict{NotTried, Passed, Failed, DeadAndGreen}
	if o.Verdict == Passed && other.Verdict == Passed && o.Seconds != nil && other.Seconds != nil {
		return cmp.Compare(*o.Seconds, *other.Seconds)
	}
	return cmp.Compare(slices.Index(order, o.Verdict), slices.Index(order, other.Verdict))
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
