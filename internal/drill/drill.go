// Package drill puts a client's watches through faults and judges them by their
// requests. It owns the table of drills, their verdicts and the reports.
//
// Each drill has a proxy and a run of the client to itself, so that no backoff
// and no damage affects the next. The package opens no socket and starts no process
// itself, so it runs inside a testing/synctest bubble.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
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

	// Probe, if set, makes the client's health check once. An error is a failure.
	Probe func(context.Context) error

	// Heal, if set, returns the line that runs the client behind a proxy with these flags.
	Heal func(proxyFlags []string) string

	// Proxied says that the client is behind the proxy already, so that only more flags can heal it.
	// Heal then returns "" if it has them all.
	Proxied bool

	Drills    []Drill
	Resources []string      // the plurals to drill, with or without the group; none means all
	Patience  time.Duration // how long the client has for each step; zero leaves that to each drill
	TimeLimit time.Duration // for all drills together; zero means none
	Log       *slog.Logger  // gets the traffic, at the debug level

	// Found and Judged, if set, are called with the watches and with each result.
	Found  func([]Watch)
	Judged func(Result)
}

func (o Options) selects(w Watch) bool {
	return len(o.Resources) == 0 || slices.ContainsFunc(o.Resources, w.isOf)
}

// startPatience is how long a client with no fault has to open its watches.
func (o Options) startPatience() time.Duration { return cmp.Or(o.Patience, DefaultPatience) }

// The bounds of [Options.Patience]. The default is longer than the 45 s that client-go
// takes to find a dead connection.
const (
	DefaultPatience = time.Minute
	LeastPatience   = 3 * time.Second
)

// These say that no drill could begin.
var (
	ErrNoWatch    = errors.New("no watch seen")
	ErrProbeFails = errors.New("the probe fails")
)

var errOutOfTime = errors.New("the time limit was reached")

// Run finds the client's watches and runs the drills. The report is complete even
// with an error: it lists the remaining drills as not tried.
func Run(ctx context.Context, o Options) (Report, error) {
	began := time.Now()
	if o.TimeLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.TimeLimit, errOutOfTime)
		defer cancel()
	}
	base, err := runBaseline(ctx, o)
	report := Report{Watches: []Watch{}, Untested: base.untested, Probed: o.Probe != nil}
	if err == nil {
		report.Watches = base.drilled
		if o.Found != nil {
			o.Found(base.drilled)
		}
	}
	var (
		late   []Watch
		notRun []string
	)
	add := func(result Result) {
		if err == nil && o.Judged != nil {
			o.Judged(result)
		}
		report.add(result)
	}
	for _, d := range o.Drills {
		if o.TimeLimit > 0 && report.DeadAndGreen > 0 { // A probe that has lied once gets no more of a limited time.
			if d.probeOnly {
				add(notTried(d, "The probe has already passed while a watch was dead."))
				continue
			}
			d.probePatience = 0
		}
		var result Result
		if err == nil {
			result, err = runDrill(ctx, o, d, base)
			late = append(late, result.late...)
		}
		if err != nil {
			result = notTried(d, fmt.Sprintf("The drill was not run: %v.", err))
			notRun = append(notRun, d.Name)
		}
		add(result)
	}
	report.addUntried(late)
	if o.Heal != nil {
		report.addHeal(o.Heal, o.Proxied)
	}
	report.Seconds = seconds(time.Since(began))
	if errors.Is(err, errOutOfTime) && len(report.Watches) > 0 {
		report.Untested = append(report.Untested, Untested{Cause: OutOfTime, Message: "the time was up; for the rest, replace --quick with --only " + strings.Join(notRun, ",")})
		return report, nil
	}
	return report, err
}
