package stream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// An event, a bookmark, and a watch that ends on time each prove that the server serves a
// stream. A busy stream needs nothing else, and has long watches. A quiet one has one of these:
type proof int

const (
	// byShortWatches keeps MaxSilence, for a request every 24 s. Few streams can afford that.
	byShortWatches proof = iota

	// byBookmarks costs nothing while they come. If one is missing, a brief watch decides.
	byBookmarks

	// byWatchEnd is for a resource without a watch cache. There, each new watch makes etcd read all
	// writes since the position, of every resource, and no bookmark moves the position.
	byWatchEnd
)

// prover chooses how a stream gets proof of life. Only the goroutine of a long watch uses it
// beside the stream's own.
type prover struct {
	fixed  bool // the user has set a MaxSilence that only short watches can keep
	events bool // the resource is Events, which have no watch cache by default

	bookmarked atomic.Bool // the present watch has had a bookmark
	late       atomic.Bool // since the last bookmark, a brief watch has had to wait for the budget
	outdated   atomic.Bool // the last bookmark of the present watch was older than a version read
	lastFree   time.Time   // when a brief watch last went without the budget

	mu     sync.Mutex
	read   ledger.Version // the answer to the last version read
	passed ledger.Version // one that the server has reached, far beyond the position
	since  time.Time      // when it did
}

func newProver(config Config, r api.Resource) prover {
	return prover{
		fixed:  config.MaxSilenceSet && config.MaxSilence < bookmarkSilence,
		events: r.Resource == "events" && (r.Group == "" || r.Group == "events.k8s.io"),
	}
}

// cheapReplay is how many versions etcd may have to read again for each short watch.
const cheapReplay = 100

// versionRead notes where the server was at a time.
func (p *prover) versionRead(server, position ledger.Version, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.read = server; !position.Before(p.passed) && server.Since(position) > cheapReplay {
		p.passed, p.since = server, at
	}
}

// leftBehind reports whether the server has long been far ahead, and no bookmark has come to say so.
func (p *prover) leftBehind(position ledger.Version) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return position.Before(p.passed) && time.Since(p.since) > bookmarkSilence-decisionTime
}

// chooseProof also tells the monitor whether the stream is quiet.
func (s *Stream) chooseProof(plan watchPlan, quiet bool) proof {
	p := &s.prover
	noBookmarks := p.events || p.leftBehind(s.report.snapshot().ResourceVersion) && s.member.CacheTested()
	onlyLongWatches := !p.fixed && (noBookmarks || plan.renewal == renewalLists) && !s.member.Cached()
	affordable := p.fixed || !onlyLongWatches && plan.renewal == renewalIsFree
	switch {
	case s.member.Quiet(quiet, affordable && s.config.MaxSilence < bookmarkSilence):
		return byShortWatches
	case onlyLongWatches:
		return byWatchEnd
	}
	return byBookmarks
}

// expectProof sets the stream's bound, and returns the silence after which its watch is to be renewed.
func (s *Stream) expectProof(p watchPlan) (_ proof, renewAfter time.Duration) {
	_, sinceEvent := s.report.silence()
	proof, bound := s.chooseProof(p, sinceEvent >= p.quiet), s.config.MaxSilence
	switch proof {
	case byShortWatches:
		if renewAfter = p.quiet; sinceEvent == never {
			renewAfter = p.first
		}
	case byBookmarks:
		bound = max(bound, bookmarkSilence)
		renewAfter = bound - decisionTime
	case byWatchEnd:
		renewAfter = never
	}
	if proof == byWatchEnd || proof == byBookmarks && s.prover.late.Load() {
		bound = max(bound, p.latest)
	}
	s.report.expect(bound)
	return proof, renewAfter
}

// lastRead returns the answer to the last version read.
func (p *prover) lastRead() ledger.Version {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.read
}

// sawBookmark notes a bookmark of a plain watch.
func (s *Stream) sawBookmark(version ledger.Version) {
	_, sinceEvent := s.report.silence() // A busy stream may read its bookmarks late.
	s.prover.outdated.Store(sinceEvent > decisionTime && version.Before(s.prover.lastRead()) && s.member.CacheFollowsReads())
	s.prover.late.Store(false)
	if !s.prover.bookmarked.Swap(true) {
		s.member.SawBookmark()
	}
	s.report.proved(true)
	s.drained()
}
