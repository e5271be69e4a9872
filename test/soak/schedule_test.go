package soak

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A serverFault happens to the server, and so to all subjects at once.
type serverFault string

const (
	snapshot      serverFault = "snapshot"
	compaction    serverFault = "compaction"
	restart       serverFault = "apiserver restart"
	restore       serverFault = "etcd restore"
	bumpedRestore serverFault = "etcd restore with a bump"
)

func (u serverFault) restores() bool { return u == restore || u == bumpedRestore }

// usualServerFaults leaves out about half the rounds, since only there must every change come.
func usualServerFaults(r *rand.Rand, _ int) []serverFault {
	return pick(r, [][]serverFault{
		nil, nil, nil, nil, nil, nil,
		{compaction},
		{compaction, compaction},
		{restart},
		{compaction, restart},
		{snapshot, restore},
		{snapshot, compaction, restore},
		{snapshot, bumpedRestore},
	})
}

func briefServerFaults(_ *rand.Rand, round int) []serverFault {
	if round == 1 {
		return nil
	}
	return []serverFault{snapshot, compaction, restore}
}

// A schedule is all that is done in one fault phase. Times count from its start.
type schedule struct {
	round     int
	faultTime time.Duration
	steps     []step        // in order of time
	plans     []subjectPlan // one for each role
}

// A step is a serverFault or a write. They are taken one at a time, so the result of a
// write is never in doubt, and those that a serverFault has held up come in a burst.
type step struct {
	at          time.Duration
	serverFault serverFault
	write       writeSpec
}

// A subjectPlan is what will happen to one subject.
type subjectPlan struct {
	injections []injection
	signals    []signal // in order of time
	blackout   bool     // the only injection outlasts MaxSilence
}

type injection struct {
	pathFault
	at, lasts time.Duration
	times     int // if it is counted
}

type signal struct {
	os.Signal
	at, down time.Duration
}

// A planner derives each round from the seed and the round's number alone.
type planner struct {
	seed         uint64
	silence      time.Duration // the subjects' MaxSilence
	faultTime    time.Duration
	serverFaults func(r *rand.Rand, round int) []serverFault
}

func (p planner) plan(round int) schedule {
	r := rand.New(rand.NewPCG(p.seed, uint64(round)))
	s := schedule{round: round, faultTime: p.faultTime}

	serverFaults := p.serverFaults(r, round)
	for i, at := range moments(r, len(serverFaults), 0, p.faultTime*3/4) {
		s.steps = append(s.steps, step{at: at, serverFault: serverFaults[i]})
	}
	for _, resource := range resources {
		// A quiet stream hides other bugs than a busy one.
		perSecond := pick(r, []float64{0, 0.3, 2, 4, 6})
		for _, at := range moments(r, int(perSecond*p.faultTime.Seconds()), 0, p.faultTime) {
			s.steps = append(s.steps, step{at: at, write: writeSpec{resource, fmt.Sprint("object-", r.IntN(names)), pick(r, verbs), r.IntN(2) == 0}})
		}
	}
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	for _, role := range roles {
		s.plans = append(s.plans, p.subjectPlan(r, role))
	}
	return s
}

func (p planner) subjectPlan(r *rand.Rand, role role) (o subjectPlan) {
	if lasts := p.faultTime * 9 / 10; lasts > p.silence+slack && r.IntN(8) == 0 {
		return subjectPlan{blackout: true, injections: []injection{{pathFault: pick(r, blackouts), at: p.faultTime - lasts, lasts: lasts}}}
	}
	choice := pathFaults
	if r.IntN(2) == 0 { // Otherwise few rounds would have to bring every change.
		choice = slices.DeleteFunc(slices.Clone(pathFaults), func(m pathFault) bool { return m.loss != lossless })
	}
	for _, at := range moments(r, 2+r.IntN(4), 0, p.faultTime*3/4) {
		lasts := min(between(r, time.Second, p.faultTime*2/5), p.faultTime-at)
		o.injections = append(o.injections, injection{pick(r, choice), at, lasts, 1 + r.IntN(3)})
	}
	down := func() time.Duration { return between(r, 0, p.faultTime/5) }
	switch {
	case role.reruns:
		o.signals = []signal{{Signal: syscall.SIGHUP, at: between(r, 0, p.faultTime)}}
	case role.ends != nil:
		if r.IntN(3) == 0 {
			o.signals = append(o.signals, signal{syscall.SIGTERM, between(r, 0, p.faultTime/4), down()})
		}
		// A crash comes late, so that it cannot undo a round that has been judged.
		o.signals = append(o.signals, signal{pick(r, role.ends), between(r, p.faultTime*3/5, p.faultTime*4/5), down()})
	}
	return o
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func between(r *rand.Rand, from, to time.Duration) time.Duration {
	return (from + time.Duration(r.Int64N(int64(to-from)))).Truncate(time.Millisecond)
}

func moments(r *rand.Rand, n int, from, to time.Duration) []time.Duration {
	all := make([]time.Duration, n)
	for i := range all {
		all[i] = between(r, from, to)
	}
	slices.Sort(all)
	return all
}

func (s schedule) restores() bool {
	return slices.ContainsFunc(s.steps, func(st step) bool { return st.serverFault.restores() })
}

func (s schedule) serverFaults() bool {
	return slices.ContainsFunc(s.steps, func(st step) bool { return st.serverFault != "" })
}

// String leaves out the writes, which a failure shows as they were made.
func (s schedule) String() string {
	var b strings.Builder
	for _, st := range s.steps {
		if st.serverFault != "" {
			fmt.Fprintf(&b, "the server, at %v: %s\n", st.at, st.serverFault)
		}
	}
	for i, o := range s.plans {
		for _, injection := range o.injections {
			fmt.Fprintf(&b, "%s, at %v: %v for %v", roles[i].name, injection.at, injection.faults, injection.lasts)
			if injection.counted {
				fmt.Fprintf(&b, ", up to %d times", injection.times)
			}
			b.WriteByte('\n')
		}
		for _, signal := range o.signals {
			fmt.Fprintf(&b, "%s, at %v: %v, and away for %v\n", roles[i].name, signal.at, signal.Signal, signal.down)
		}
	}
	return b.String()
}
