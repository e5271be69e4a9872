package simtest_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// A disruption is one thing that can go wrong in a round.
type disruption struct {
	name   string
	onPath bool
	do     func(*campaign)
}

func pick[V any](rng *rand.Rand, from ...V) V { return from[rng.IntN(len(from))] }

// upTo prefers short times: the races are in the first milliseconds.
func (s *campaign) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.rng.Int64N(int64(limit))>>s.rng.IntN(8)) + 1
}

// disrupt writes and causes disruptions, and ends all that it began. A lossless round
// is too short to cost any history.
func (s *campaign) disrupt(lossless bool) {
	if s.rounds == 0 { // A client that is once refused a streaming list may never ask for another.
		s.injectWith(faults.NoInitialEventsEnd(), faults.Once())
		s.c.gap(s.writeSome)
		s.wait(maxSilence)
	}
	paged, asStatus, page := s.rng.IntN(3) == 0, s.rng.IntN(3) == 0, pick(s.rng, 0, 0, 3)
	s.c.Set(func(b *simapi.Behavior) { b.GoneAsStatus, b.MaxPage = asStatus, page })
	if paged {
		s.injectWith(faults.NoStreamingLists())
	}
	disruptions := s.client.disruptions()
	others := slices.DeleteFunc(slices.Clone(disruptions), func(h disruption) bool { return h.onPath }) // are few, and matter most
	for range 1 + s.rng.IntN(12) {
		s.writeSome()
		if lossless {
			s.inject(pick(s.rng, breaks...))
			s.wait(s.upTo(time.Second))
			continue
		}
		pick(s.rng, pick(s.rng, disruptions, disruptions, others)...).do(s)
		s.writeSome()
		s.wait(s.upTo(2 * time.Minute))
	}
	for in, name := range s.injections {
		if in.Lift(); in.Fired() > 0 {
			s.counts[name]++
			s.withheld = s.withheld || name == faults.DropEvents().String()
			s.muted = s.muted || name == faults.Mute().String()
		}
	}
	s.client.clearFailures()
	s.note("the faults are over")
}

// writeSome makes a few writes of every sort. Some names never come again, so that
// whatever is kept for a name shows as a leak.
func (s *campaign) writeSome() {
	for range s.rng.IntN(5) {
		s.writes++
		key := pick(s.rng, "shop/a", "shop/b", "shop/c", "shop/d", "bank/a", "bank/b")
		switch s.rng.IntN(9) {
		case 0:
			s.c.Delete(s.resource, key)
		case 1:
			s.c.Delete(s.resource, key)
			s.c.Put(s.resource, key)
		case 2:
			s.c.Put(s.resource, key, `{"metadata":{"labels":{"hidden":"yes"}}}`)
		case 3:
			s.jobs++
			s.c.Put(s.resource, fmt.Sprint("shop/job-", s.jobs))
			s.c.Delete(s.resource, fmt.Sprint("shop/job-", s.jobs-2))
		case 4:
			s.c.putElsewhere(1 + s.rng.IntN(5))
		case 5:
			keys := []string{"shop/a", "shop/b", "shop/c", "shop/d", "bank/a", "bank/b"}
			s.rng.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			puts := s.rng.IntN(len(keys))
			s.c.Together(s.resource, keys[:puts], keys[puts:])
		default:
			s.c.Put(s.resource, key, fmt.Sprintf(`{"metadata":{"labels":null,"annotations":{"note":"żółw %d"}}}`, s.writes))
		}
	}
}

// inject aims and limits a fault at random.
func (s *campaign) inject(fault faults.Fault) {
	type named struct {
		name  string
		rules []faults.Rule
	}
	times, length := 1+s.rng.IntN(4), s.upTo(5*time.Minute)
	aim := pick(s.rng, named{name: "all"}, named{name: "all"}, named{"watches", []faults.Rule{faults.Watches()}},
		named{"lists", []faults.Rule{faults.Lists(), faults.StreamingLists()}})
	limit := pick(s.rng, named{fmt.Sprint(times, " times"), []faults.Rule{faults.Times(times)}},
		named{length.String(), []faults.Rule{faults.For(length)}})
	onset := pick(s.rng, named{name: "quietly"}, named{"at once", []faults.Rule{faults.Interrupt()}})
	if fault.String() == faults.DropEvents().String() {
		// Nothing can tell a list that leaves an object out from a deletion.
		aim.rules = append(aim.rules, faults.Matching(func(r faults.Request) bool { return !r.IsStreamingList() }))
	}
	s.note("INJECT %v at %s for %s, %s", fault, aim.name, limit.name, onset.name)
	s.injectWith(fault, slices.Concat(aim.rules, limit.rules, onset.rules)...)
}

// injectWith injects a fault that the end of the round's disruptions lifts and counts.
func (s *campaign) injectWith(fault faults.Fault, rules ...faults.Rule) {
	s.injections[s.c.proxy.Inject(fault, rules...)] = fault.String()
}

// pathFaults has one of every kind in package faults, and more where the argument
// matters. A 405 is left out: before any watch has worked, it rightly ends Run.
var pathFaults = []faults.Fault{
	faults.Refuse(), faults.Reset(), faults.ResetStream(), faults.DeadConnection(), faults.FrozenBackend(),
	faults.CleanClose(), faults.EmptyBody(), faults.NoHeaders(), faults.NotFound(),
	faults.Status(400), faults.Status(401), faults.Status(403), faults.Status(404), faults.Status(410),
	faults.Status(429), faults.Status(500), faults.Status(503), faults.Status(504),
	faults.Throttle(time.Second), faults.Throttle(40 * time.Second),
	faults.ErrorEvent(410), faults.ErrorEvent(500), faults.ExpiredEvent(), faults.ExpiredStatus(), faults.ExpiredContinue(),
	faults.VersionTooLarge(), faults.NoStreamingLists(), faults.ShortTimeout(3 * time.Second), faults.EmptyPage(), faults.EmptyContinue(),
	faults.StaleDiscovery(), faults.FailingDiscovery(), faults.HangingDiscovery(),
	faults.Cut(100), faults.Cut(1500), faults.Truncate(100), faults.Truncate(1500), faults.Stall(), faults.StallAfter(700),
	faults.Mute(), faults.DropEvents(), faults.Garbage(), faults.PartialEvent(), faults.RepeatEvents(), faults.BareBookmark(), faults.WrongType(),
	faults.SplitChunks(200), faults.Pause(4 * time.Second), faults.Buffer(4096), faults.Latency(300 * time.Millisecond), faults.Latency(4 * time.Second),
	faults.NoInitialEventsEnd(), faults.LateCRD("widgets.example.com"),
}

// inventing are the faults that give an event a version which was never written, so that no client
// could be Truthful. The campaign has real changes that share a version, and cuts between those.
var inventing = []faults.Fault{faults.CloseWithinVersion(), faults.SpuriousChanges(1)}

var pathDisruptions = func() (all []disruption) {
	for _, fault := range pathFaults {
		all = append(all, disruption{fault.String(), true, func(s *campaign) { s.inject(fault) }})
	}
	return all
}()

func TestEveryKindOfFaultIsInTheCampaign(t *testing.T) {
	files, err := filepath.Glob("../../faults/*.go")
	holds(t, err)
	constructor, kinds := regexp.MustCompile(`(?m)^func ([A-Z]\w*)\(.*\) Fault \{`), 0
	for _, file := range files {
		text, err := os.ReadFile(file)
		holds(t, err)
		for _, m := range constructor.FindAllStringSubmatch(string(text), -1) {
			kinds++
			if !slices.ContainsFunc(slices.Concat(pathFaults, inventing), func(f faults.Fault) bool {
				return strings.EqualFold(strings.TrimRight(strings.ReplaceAll(f.String(), "-", ""), "0123456789"), m[1])
			}) {
				t.Errorf("pathFaults lacks faults.%s", m[1])
			}
		}
	}
	testkit.Equal(t, kinds > 0, true, "kinds were found")
}

// certain makes a disruption that always takes effect.
func certain(name string, do func(*campaign)) disruption {
	return disruption{name, false, func(s *campaign) {
		s.note("%s", strings.ToUpper(name))
		s.counts[name]++
		do(s)
	}}
}

var serverDisruptions = []disruption{
	certain("compaction", func(s *campaign) { s.c.Compact() }),
	certain("gap", func(s *campaign) { s.c.gap(s.writeSome) }),
	certain("outage", func(s *campaign) { s.outage(s.upTo(20*time.Minute), s.writeSome) }),
	certain("server restart", func(s *campaign) { s.outage(s.upTo(2*time.Minute), func() { s.writeSome(); s.c.Restart() }) }),
	certain("backup", func(s *campaign) { s.backup = s.c.Snapshot() }),
}

// A restore takes at least the sixth of MaxSilence that makes a stream audit, and
// new writes may hide it before the client is back.
var restore = certain("restore", func(s *campaign) {
	s.restored = true
	length := maxSilence/5 + s.upTo(2*time.Minute)
	defer func() { s.withheld = s.withheld || length <= maxSilence && s.client.heldUp() }() // It may have missed the outage.
	s.outage(length, func() {
		s.c.Restore(s.backup)
		s.writeSome()
		s.c.putElsewhere(s.rng.IntN(2) * s.rng.IntN(40))
		for job := range s.jobs - 2 { // A restore must not make the collection grow.
			if job > s.jobs-100 {
				s.c.Delete(s.resource, fmt.Sprint("shop/job-", job+1))
			}
		}
	})
})

// outage takes the server away, and does something in its absence.
func (s *campaign) outage(length time.Duration, meanwhile func()) {
	down, from := s.c.proxy.Inject(faults.Refuse()), time.Now()
	s.wait(length / 2)
	meanwhile()
	s.wait(length / 2)
	down.Lift()
	s.note("the server is back at %v", s.c.Snapshot())
	if n := len(s.samples); n > 0 && s.samples[n-1].At.Equal(time.Now()) {
		s.outages = append(s.outages, check.Outage{From: from, To: time.Now()})
	}
}
