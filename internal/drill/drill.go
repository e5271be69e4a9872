// Package drill puts a client's watches through faults and judges them on the
// wire. It owns the table of drills, their verdicts and the reports.
//
// Each drill has a proxy and a run of the client to itself, so that no backoff
// and no damage affects the next. The package opens no socket and starts no process
// itself, so it runs inside a testing/synctest bubble.
package drill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
)

// A Client is one run of the program under test.
type Client interface {
	Done() <-chan struct{}
	Wait() (status int)
	Stop() // returns when it is gone
}

// Options says what to drill, and how.
type Options struct {
	Upstream *rest.Config
	Proxy    faults.Options

	// Start starts the client against a proxy, for the drill of that name. The
	// first run, which shows what the client watches, has no name.
	Start func(drill string, proxy *faults.Proxy) (Client, error)

	Drills    []Drill
	Resources []string      // the plurals to drill, with or without the group; none means all
	Patience  time.Duration // how long the client has for each step
	Log       *slog.Logger  // gets the traffic, at the debug level

	// Found and Judged, if set, are called with the watches and with each result.
	Found  func([]Watch)
	Judged func(Result)
}

func (o Options) selects(w Watch) bool {
	return len(o.Resources) == 0 || slices.ContainsFunc(o.Resources, w.isOf)
}

// The bounds of [Options.Patience]. The default is longer than the 45 s that client-go
// takes to find a dead connection.
const (
	DefaultPatience = time.Minute
	LeastPatience   = 3 * time.Second
)

// ErrNoWatch says that there was nothing to drill.
var ErrNoWatch = errors.New("no watch seen")

// Run finds the client's watches and runs the drills. The report is complete even
// with an error: it lists the remaining drills as not tried.
func Run(ctx context.Context, o Options) (Report, error) {
	began := time.Now()
	base, err := runBaseline(ctx, o)
	report := Report{Watches: []Watch{}, Untested: base.untested}
	var late []Watch
	if err == nil {
		report.Watches = base.drilled
		if o.Found != nil {
			o.Found(base.drilled)
		}
	}
	for _, d := range o.Drills {
		var result Result
		if err == nil {
			result, err = runDrill(ctx, o, d, base)
			late = append(late, result.late...)
		}
		if err != nil {
			result = Result{Fault: d.Name, Outcome: Outcome{Verdict: NotTried, Message: fmt.Sprintf("The drill was not run: %v.", err)}, Watches: []WatchResult{}}
		} else if o.Judged != nil {
			o.Judged(result)
		}
		report.add(result)
	}
	report.addUntried(late)
	report.Seconds = seconds(time.Since(began))
	return report, err
}
