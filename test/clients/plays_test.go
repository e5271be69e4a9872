package clients

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/rig"
)

const outage = 3 * time.Second

// play starts the client, writes during the fault, and returns when the fault is
// over. Unlike rig, it never asks the client about its health, and lets it end.
func (s *scene) play(fault rig.Fault) {
	switch p := fault.Play.(type) {
	case rig.AtStart:
		if fault.Name == "cut in the first list" { // Python's first list is a watch that names no version.
			p.Rules = []faults.Rule{faults.Lists(), faults.Watches()}
		}
		if len(p.Rules) > 0 {
			p.Rules = append(slices.Clone(p.Rules), s.judged())
		}
		in := p.Into(s.Proxy, faults.Times(rig.Repeats))
		s.launch()
		s.meet(fired(in, 1))
		s.Round()
	case rig.Lasting:
		s.start()
		in := p.Into(s.Proxy)
		defer in.Lift()
		s.meet(fired(in, 1))
		s.Round()
		rig.Must(s.T, rig.Sleep(s.T.Context(), p.For))
	case rig.Repeated:
		s.repeat(p.Fault)
	case rig.Silent:
		s.start()
		in := p.Into(s.Proxy, s.judged(), faults.Once())
		s.Round()
		s.meet(fired(in, 1))
	case rig.Expires:
		s.start()
		s.missRound()
		s.Proxy.Inject(p.Fault)
		s.meet(s.saw(rig.IsExpired))
	default:
		script := scripts[fault.Name]
		if script == nil {
			s.T.Fatalf("the fault %q has no play", fault.Name)
		}
		script(s)
	}
}

func faultNamed(name string) rig.Fault {
	return rig.Faults[slices.IndexFunc(rig.Faults, func(f rig.Fault) bool { return f.Name == name })]
}

// scripts has the other rows of [rig.Faults], by name.
var scripts = map[string]func(*scene){
	"passing 403":                      passing403,
	"401 after the token file changed": tokenChanges,
	"410 on a continue token":          continueTokenExpires,
}

func (s *scene) repeat(fault faults.Fault) {
	s.start()
	in := s.Proxy.Inject(fault, faults.Watches(), s.judged(), faults.Times(rig.Repeats))
	defer in.Lift()
	stop := s.Writer.Churn(s.T.Context(), time.Second)
	defer func() { rig.Must(s.T, stop()) }()
	if s.healed {
		s.meet(fired(in, rig.Repeats))
		return
	}
	s.meet(fired(in, 1))
	ctx, cancel := context.WithTimeout(s.T.Context(), 15*time.Second)
	defer cancel()
	_ = s.await(ctx, fired(in, rig.Repeats)) // It may never open another watch.
}

// restartRow hits every client at once, so it is no play.
const restartRow = "apiserver restart"

// leftOut are the rows in which nothing goes wrong on the path.
var leftOut = []string{"slow handler", "nothing for a minute", "nothing for 15 timeouts"}

// missRound writes a round that the open watch never tells of. Keeping the client
// away with errors would end some before they had met the fault that follows.
func (s *scene) missRound() {
	mute := s.Proxy.Inject(faults.Mute(), faults.Watches(), s.judged())
	defer mute.Lift()
	s.Round()
	s.meet(fired(mute, 1))
}

// continueTokenExpires breaks the list that was to heal a gap.
func continueTokenExpires(s *scene) {
	s.Proxy.Inject(faults.NoStreamingLists())
	s.start()
	s.missRound()
	in := s.Proxy.Inject(faults.ExpiredContinue(), faults.Once())
	s.Proxy.Inject(faults.ExpiredEvent())
	s.meet(fired(in, 1))
}

// passing403 takes the client's role away for a while.
func passing403(s *scene) {
	revoke, grant := s.UseRole()
	s.start()
	revoke()
	s.askAgain(http.StatusForbidden)
	rig.Must(s.T, rig.Sleep(s.T.Context(), outage))
	grant()
}

// tokenChanges makes the token invalid, and then replaces it in its file.
func tokenChanges(s *scene) {
	expire, replace := s.UseTokenFile()
	s.start()
	expire()
	s.askAgain(http.StatusUnauthorized)
	replace()
}

// askAgain ends the open watch, which would outlive its credentials, and writes
// once the server has refused the next.
func (s *scene) askAgain(refusal int) {
	s.Proxy.Inject(faults.CleanClose(), s.judged(), faults.Once())
	s.meet(s.saw(func(r faults.Request) bool { return r.Status == refusal }))
	s.Round()
}
