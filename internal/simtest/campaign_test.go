package simtest_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
)

var (
	campaignDays  = flag.Float64("days", 0.05, "how long each campaign lasts, in simulated days")
	campaignSeed  = flag.Uint64("seed", 1, "the seed of the first campaign; 0 draws one")
	campaignSeeds = flag.Uint64("seeds", 1, "how many seeds to try")
)

// A subject is a client to put through a campaign, and what it follows.
type subject struct {
	name       string
	resource   simapi.Resource
	namespaces []string // one stream each; "" is all
	start      func(*campaign) campaignClient
}

var subjects = []subject{
	{"protobuf", simapi.Pods, []string{""}, watching[corev1.Pod](setup{store: true})},
	{"json", simapi.Widgets, []string{""}, watching[unstructured.Unstructured](setup{store: true, keep: true, batch: true})},
	{"metadata", simapi.Pods, []string{"bank", "shop"}, watching[metav1.PartialObjectMetadata](setup{})},
	{"healer", simapi.Pods, []string{""}, healing(largeMemory, nil, kruntime.ContentTypeProtobuf, kruntime.ContentTypeJSON, "metadata")},
	{"healer-without-memory", simapi.Pods, []string{""}, healing(0, nil, kruntime.ContentTypeProtobuf, kruntime.ContentTypeJSON)},
	{"websocket", simapi.Pods, []string{""}, healing(largeMemory, wsclient.Watches, kruntime.ContentTypeProtobuf, kruntime.ContentTypeJSON)},
	{"sidecar", simapi.Pods, []string{""}, calling},
	{"lister", simapi.Pods, []string{"bank", "shop"}, reading},
	{"alerts", simapi.Pods, []string{""}, alerting(setup{store: true, batch: true})},
	{"alerts-by-stream", simapi.Pods, []string{"bank", "shop"}, alerting(setup{store: true, batch: true, keep: true, receivers: true})},
}

// A campaignClient is a running client of either sort.
type campaignClient interface {
	// disruptions are what can happen to it, or to a server that it can follow.
	disruptions() []disruption
	// clearFailures ends the failures on the client's side.
	clearFailures()
	// sample returns false if the client need not have proof of life just now.
	sample() (check.Sample, bool)
	// heldUp reports whether the receiving side has lately kept the client waiting.
	heldUp() bool
	// relists counts the lists after the first.
	relists() uint64
	// hasInferredFlag reports whether events say when they are inferred.
	hasInferredFlag() bool
	// judgeStream judges one stream, once that has caught up. It may be called twice in a round.
	judgeStream(namespace string, r check.Round, events []check.Event) error
}

// The seed fixes the writes and the faults. The client's jitter and the order of
// goroutines stay random, so a failure may need -count to come again.
//
// The heap is the whole process's, so this test must not run beside others.
func TestCampaign(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // The heap is so small that it would be collected all the time.
	first := *campaignSeed
	if first == 0 {
		first = uint64(rand.Uint32())
	}
	for seed := first; seed < first+*campaignSeeds; seed++ {
		for i, s := range subjects {
			t.Run(s.name, func(t *testing.T) {
				defer func() {
					if t.Failed() {
						t.Logf("again: go test -run 'TestCampaign/^%s' ./internal/simtest -days %v -seed %d", s.name, *campaignDays, seed)
					}
				}()
				synctest.Test(t, func(t *testing.T) {
					newCampaign(t, s, rand.New(rand.NewPCG(seed, uint64(i)))).run(time.Duration(*campaignDays * float64(day)))
				})
			})
		}
	}
}

const (
	day = 24 * time.Hour

	// auditEvery is the default. Only an audit finds an event that was dropped.
	auditEvery = time.Hour

	visible = "!hidden" // the label selector

	wrongType = "wrong-type"

	campaignFor = 10 * time.Second // of the alerts
	timersEnd   = campaignFor + 2*timerDelay
)

// A campaign is rounds of faults and a quiet time, on one client that runs
// throughout. Each round is judged and then forgotten, so that the heap shows the
// client and not the records.
type campaign struct {
	subject
	t      tb
	c      *cluster
	rng    *rand.Rand
	client campaignClient

	// The round's records.
	round
	delivered testkit.List[check.Event]
	requests  testkit.List[faults.Request]
	restarts  testkit.List[time.Time] // at which a client forgets what the server asked of it
	log       testkit.List[string]    // the client's log, and what was done to it

	mistyped bool // the client may remember a body that the path has damaged

	rounds, jobs, writes, events int
	counts                       map[string]int // of the disruptions that took effect
	heap                         []check.Heap
	goroutines                   []int
}

type round struct {
	backup     simapi.Snapshot
	expiries   map[string]int // the server's counts when it began
	before     map[string]int // the writes that each stream had then
	injections map[*faults.Injection]string
	samples    []check.Sample
	outages    []check.Outage
	restored   bool // the server has gone back in time
	withheld   bool // there may be changes that only the routine audit finds
	muted      bool // a watch has ended on time without its changes
}

func newCampaign(t tb, subject subject, rng *rand.Rand) *campaign {
	s := &campaign{subject: subject, t: t, rng: rng, counts: map[string]int{}}
	s.c = newCluster(t, faults.Options{HTTP1: rng.IntN(3) == 0, History: 1, Observe: func(r faults.Request) {
		if !r.End.IsZero() {
			s.requests.Add(r)
		}
	}})
	s.c.Install(simapi.Widgets)
	for _, key := range []string{"shop/still", "bank/still"} {
		s.c.Put(s.resource, key)
	}
	s.client = subject.start(s)
	s.wait(10 * time.Second)
	return s
}

func (s *campaign) run(length time.Duration) {
	for end := time.Now().Add(length); s.rounds < 2 || time.Now().Before(end); s.rounds++ {
		if s.play(); s.t.Failed() {
			s.t.Fatalf("in round %d:\n%s", s.rounds, s.report())
		}
		s.measure()
	}
	const slack = 1 << 20 // buffers and pools come and go
	holds(s.t, check.Bounded(s.heap, 1<<10, slack))
	if most := slices.Max(s.goroutines); most > s.goroutines[0]+12 { // a second pool, an audit
		s.t.Errorf("goroutines grew from %d to %d", s.goroutines[0], most)
	}
	disruptions := 0
	for _, n := range s.counts {
		disruptions += n
	}
	for _, h := range s.client.disruptions() {
		if length >= 30*day && s.counts[h.name] == 0 {
			s.t.Errorf("%s never took effect", h.name)
		}
	}
	s.t.Logf("%d rounds, %d writes, %d events, %d faults of %d kinds (%d restores, %d crashes); heap %d to %d KiB, goroutines %d to %d",
		s.rounds, s.writes, s.events, disruptions, len(s.counts), s.counts["restore"], s.counts["crash"],
		s.heap[0].Bytes>>10, s.heap[len(s.heap)-1].Bytes>>10, s.goroutines[0], s.goroutines[len(s.goroutines)-1])
}

// play plays one round, and judges it.
func (s *campaign) play() {
	began, relists := s.c.Snapshot(), s.client.relists()
	s.round = round{backup: began, expiries: s.c.Expiries(), before: map[string]int{}, injections: map[*faults.Injection]string{}}
	for _, namespace := range s.namespaces {
		s.before[namespace] = len(s.written(namespace))
	}
	lossless, damaged := s.rng.IntN(4) == 0 && s.rounds > 0, s.counts[wrongType]
	s.disrupt(lossless)
	s.mistyped = s.mistyped || s.counts[wrongType] > damaged

	over := time.Now()
	s.outages = append(s.outages, check.Outage{From: over, To: over})
	limit := s.awaitRecovery()
	line := check.Timeline{MaxSilence: maxSilence, Outages: s.outages, Samples: s.samples}
	holds(s.t, check.Persistent(line, limit))
	if s.withheld {
		s.wait(auditEvery + recovery)
	}
	s.wait(timersEnd)
	// Nothing is written until this is judged: a write could repair what is wrong.
	s.judge(false)
	s.stayQuiet()

	line.Samples = s.samples
	holds(s.t, check.Loud(line))
	holds(s.t, check.PoliteByStream(s.asked(time.Time{}, s.namespaces...), s.restarts.All()))
	s.judge(lossless)
	if s.client.relists() > relists && s.counts[wrongType] == damaged && len(s.namespaces) == 1 {
		s.mistyped = false // A list has shown every body again.
	}
	if !s.t.Failed() {
		s.forget(began)
	}
}

// awaitRecovery returns how long it has waited. A list that follows five stalled ones may wait longer than recovery.
func (s *campaign) awaitRecovery() time.Duration {
	s.wait(recovery)
	const fifth = longestListWait / 2
	if !slices.ContainsFunc(s.requests.All(), func(r faults.Request) bool {
		return (r.Verb == faults.VerbList || r.IsStreamingList()) && len(r.Faults) > 0 && r.End.Sub(r.Start) >= fifth
	}) {
		return recovery
	}
	s.wait(fifth)
	return recovery + fifth
}

// stayQuiet is mostly short, so that faults meet what the last ones left behind.
func (s *campaign) stayQuiet() {
	if s.rng.IntN(4) > 0 {
		s.wait(s.upTo(10 * time.Minute))
	} else {
		// By now every way of asking must be the cheapest again.
		const period = 20 * time.Minute
		s.wait(time.Hour + s.upTo(2*time.Hour))
		from := time.Now()
		s.wait(period)
		for _, namespace := range s.namespaces {
			holds(s.t, check.PoliteWhenIdle(s.asked(from, namespace), period, s.idleSilence()))
		}
	}
	s.c.Put(s.resource, "shop/calm")
	s.c.Put(s.resource, "bank/calm")
	s.wait(timersEnd)
}

// idleSilence allows for a Healer's client, whose own renewals come on top.
func (s *campaign) idleSilence() time.Duration {
	if s.client.hasInferredFlag() {
		return maxSilence
	}
	return maxSilence / 2
}

// wait lets time pass, and samples the client's health on the way.
func (s *campaign) wait(d time.Duration) {
	step := max(sampleEvery, min(d/200, maxSilence))
	for ; d > 0; d -= step {
		pass(min(d, step))
		if sample, ok := s.client.sample(); ok {
			s.samples = append(s.samples, sample)
		}
	}
}

// forget makes the present objects the beginning of the next round's history.
func (s *campaign) forget(began simapi.Snapshot) {
	s.c.Forget(began)
	s.events += len(slices.DeleteFunc(s.delivered.All(), func(e check.Event) bool { return e.Initial }))
	s.delivered.Keep(0)
	s.requests.Keep(0)
	s.restarts.Keep(0)
	s.log.Keep(0)
	s.round = round{}
}

// measure samples less and less often, since a collection costs more than a round.
func (s *campaign) measure() {
	s.goroutines = append(s.goroutines, bubbleGoroutines())
	if n := len(s.heap); len(s.goroutines) > n*n {
		s.heap = append(s.heap, check.Heap{Objects: len(s.written("")), Bytes: liveHeap()})
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool lets go at the second
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

const clock = "01-02T15:04:05.000"

func (s *campaign) note(format string, args ...any) {
	s.log.Add(time.Now().UTC().Format(clock) + " " + fmt.Sprintf(format, args...))
}

// report describes the round in order of time, without the renewals of a quiet watch.
func (s *campaign) report() string {
	lines := s.log.All()
	for _, r := range s.requests.All() {
		if r.Verb != faults.VerbWatch || r.Events > 0 || len(r.Faults) > 0 || r.End.Sub(r.Start) != maxSilence/2 {
			query := maps.Clone(r.Query)
			delete(query, "labelSelector")
			delete(query, "allowWatchBookmarks")
			lines = append(lines, fmt.Sprintf("%s   conn %d %s %s %s: %d, %d events to %q, ended after %v by the %s %v", r.Start.UTC().Format(clock),
				r.Connection, r.Verb, path.Join(r.Namespace, r.Resource.Resource), query.Encode(), r.Status, r.Events, r.LastResourceVersion, r.End.Sub(r.Start).Round(time.Millisecond), r.EndedBy, r.Faults))
		}
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[:len(clock)], b[:len(clock)]) })
	return strings.Join(lines, "\n")
}
