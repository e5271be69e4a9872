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

// An upset happens to the server, and so to all subjects at once.
type upset string

const (
	snapshot      upset = "snapshot"
	compaction    upset = "compaction"
	restart       upset = "apiserver restart"
	restore       upset = "etcd restore"
	bumpedRestore upset = "etcd restore with a bump"
)

func (u upset) restores() bool { return u == restore || u == bumpedRestore }

// usualUpsets spares about half the rounds, since only there must every change come.
func usualUpsets(r *rand.Rand, _ int) []upset {
	return pick(r, [][]upset{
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

func briefUpsets(_ *rand.Rand, round int) []upset {
	if round == 1 {
		return nil
	}
	return []upset{snapshot, compaction, restore}
}

// A schedule is all that is done in one storm. Times count from its start.
type schedule struct {
	round   int
	storm   time.Duration
	steps   []step   // in order of time
	ordeals []ordeal // one for each of the cast
}

// A step is an upset or a write. They are taken one at a time, so the fate of a
// write is never in doubt, and those that an upset has held up come in a burst.
type step struct {
	at    time.Duration
	upset upset
	write intent
}

// An ordeal is what happens to one subject.
type ordeal struct {
	blows    []blow
	signals  []signal // in order of time
	blackout bool     // the only blow outlasts MaxSilence
}

type blow struct {
	mishap
	at, lasts time.Duration
	times     int // if it is counted
}

type signal struct {
	os.Signal
	at, down time.Duration
}

// A planner derives each round from the seed and the round's number alone.
type planner struct {
	seed    uint64
	silence time.Duration // the subjects' MaxSilence
	storm   time.Duration
	upsets  func(r *rand.Rand, round int) []upset
}

func (p planner) plan(round int) schedule {
	r := rand.New(rand.NewPCG(p.seed, uint64(round)))
	s := schedule{round: round, storm: p.storm}

	upsets := p.upsets(r, round)
	for i, at := range moments(r, len(upsets), 0, p.storm*3/4) {
		s.steps = append(s.steps, step{at: at, upset: upsets[i]})
	}
	for _, resource := range resources {
		// A quiet stream hides other bugs than a busy one.
		perSecond := pick(r, []float64{0, 0.3, 2, 4, 6})
		for _, at := range moments(r, int(perSecond*p.storm.Seconds()), 0, p.storm) {
			s.steps = append(s.steps, step{at: at, write: intent{resource, fmt.Sprint("object-", r.IntN(names)), pick(r, verbs), r.IntN(2) == 0}})
		}
	}
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	for _, role := range cast {
		s.ordeals = append(s.ordeals, p.ordeal(r, role))
	}
	return s
}

func (p planner) ordeal(r *rand.Rand, role role) (o ordeal) {
	if lasts := p.storm * 9 / 10; lasts > p.silence+slack && r.IntN(8) == 0 {
		return ordeal{blackout: true, blows: []blow{{mishap: pick(r, blackouts), at: p.storm - lasts, lasts: lasts}}}
	}
	choice := mishaps
	if r.IntN(2) == 0 { // Otherwise few rounds would have to bring every change.
		choice = slices.DeleteFunc(slices.Clone(mishaps), func(m mishap) bool { return m.harm != harmless })
	}
	for _, at := range moments(r, 2+r.IntN(4), 0, p.storm*3/4) {
		lasts := min(between(r, time.Second, p.storm*2/5), p.storm-at)
		o.blows = append(o.blows, blow{pick(r, choice), at, lasts, 1 + r.IntN(3)})
	}
	down := func() time.Duration { return between(r, 0, p.storm/5) }
	switch {
	case role.reruns:
		o.signals = []signal{{Signal: syscall.SIGHUP, at: between(r, 0, p.storm)}}
	case role.ends != nil:
		if r.IntN(3) == 0 {
			o.signals = append(o.signals, signal{syscall.SIGTERM, between(r, 0, p.storm/4), down()})
		}
		// A crash comes late, so that it cannot undo a round that has been judged.
		o.signals = append(o.signals, signal{pick(r, role.ends), between(r, p.storm*3/5, p.storm*4/5), down()})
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
	return slices.ContainsFunc(s.steps, func(st step) bool { return st.upset.restores() })
}

func (s schedule) upsets() bool {
	return slices.ContainsFunc(s.steps, func(st step) bool { return st.upset != "" })
}

// String leaves out the writes, which a failure shows as they were made.
func (s schedule) String() string {
	var b strings.Builder
	for _, st := range s.steps {
		if st.upset != "" {
			fmt.Fprintf(&b, "the server, at %v: %s\n", st.at, st.upset)
		}
	}
	for i, o := range s.ordeals {
		for _, blow := range o.blows {
			fmt.Fprintf(&b, "%s, at %v: %v for %v", cast[i].name, blow.at, blow.faults, blow.lasts)
			if blow.counted {
				fmt.Fprintf(&b, ", up to %d times", blow.times)
			}
			b.WriteByte('\n')
		}
		for _, signal := range o.signals {
			fmt.Fprintf(&b, "%s, at %v: %v, and away for %v\n", cast[i].name, signal.at, signal.Signal, signal.down)
		}
	}
	return b.String()
}
