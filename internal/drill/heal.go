package drill

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
)

// A healing is what it takes for the proxy to heal a failure.
type healing int

const (
	byProxy healing = iota // the client never meets the fault

	// The client's own timeout ends its watch too. One that gives up then must be started again.
	byProxyAndRestart

	// The client gets the server's real answer. Only one that gives up then is healed, by a new start.
	byRestart

	never // the client gets what any server may send
)

// healAddress is where the proxy of a heal line serves its probes, as an injected one does.
const healAddress = ":17080"

// proxyFlags are those that the failures of a run call for.
type proxyFlags struct {
	proxied bool // see [Options.Proxied]

	expect       []string
	restart      bool
	abandonAfter time.Duration // zero for the default
	maxSilence   bool
	listen       bool
}

// add reports whether the proxy heals a watch that has failed, and adds the flags for that.
func (f *proxyFlags) add(c *watchCheck) bool {
	gaveUp := c.outcome.Reason == GaveUp
	if c.healed == never || c.healed == byRestart && !gaveUp || c.beganWrong {
		return false
	}
	restart := gaveUp && c.healed != byProxy
	f.restart = f.restart || restart
	// The proxy's probe passes when a client drops a watch, unless that is expected.
	if (restart || gaveUp && f.listen) && !slices.Contains(f.expect, c.watch.Resource) {
		f.expect = append(f.expect, c.watch.Resource)
	}
	if c.healed == byRestart {
		// The client was silent for half the patience, so that is more than its backoff. With too
		// little time for its start, it would be restarted before it ever watched.
		f.abandonAfter = max(f.abandonAfter, c.patience/2, c.base.startup*3/2).Truncate(time.Second)
	}
	// By default, the proxy takes longer to find a silent watch among so many.
	foundLate := c.outcome.Reason == Hung && c.base.total() > monitor.FewStreams
	f.maxSilence = f.maxSilence || foundLate
	return !f.proxied || restart || foundLate
}

func (f *proxyFlags) args() (args []string) {
	if f.expect != nil {
		args = append(args, "--expect", strings.Join(f.expect, ","))
	}
	if f.restart {
		args = append(args, "--restart")
	}
	if f.abandonAfter > 0 {
		args = append(args, "--abandon-after", fmt.Sprint(f.abandonAfter))
	}
	if f.maxSilence {
		args = append(args, "--max-silence", fmt.Sprint(stream.DefaultMaxSilence))
	}
	if f.listen {
		args = append(args, "--listen", healAddress)
	}
	return args
}

// addHeal gives one line to all failures that the proxy heals, so that there is one to copy.
func (r *Report) addHeal(line func(proxyFlags []string) string, proxied bool) {
	// Behind the proxy a watch stays open in an outage, so even a truthful probe needs replacing.
	flags := proxyFlags{proxied: proxied, listen: r.Probed}
	var healed []*Result
	for i, result := range r.Results {
		heals := result.Verdict.isFailure()
		for _, c := range result.checks {
			heals = (!c.outcome.Verdict.isFailure() || flags.add(c)) && heals
		}
		if heals {
			healed = append(healed, &r.Results[i])
		}
	}
	for _, result := range healed {
		result.Heal = line(flags.args())
	}
	for _, result := range r.Results {
		if result.Verdict.isFailure() && result.Heal == "" {
			r.unhealed = append(r.unhealed, result.Fault)
		}
	}
	r.proxied = proxied
}
