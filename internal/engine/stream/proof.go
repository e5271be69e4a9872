package stream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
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

// renewal says what else the end of a watch costs. The budget allows short watches only if that is nothing.
type renewal int

const (
	renewalIsFree renewal = iota
	renewalTests          // a test watch
	renewalLists          // a list or an audit
)

func (s *Stream) renewal() renewal {
	switch m := &s.machine; {
	case m.history.absent, m.timeouts.ignored && !s.canTest():
		return renewalLists
	case m.timeouts.ignored:
		return renewalTests
	}
	return renewalIsFree
}

// watchPlan says how long a watch lasts, and how long it may be silent. It has all that
// [Stream.renewIfSilent] needs of the machine, which that goroutine must not read.
type watchPlan struct {
	stallAfter time.Duration // how late it may end
	renewal    renewal
	timeout    time.Duration
	long       bool          // its end would come too late as proof
	latest     time.Duration // the longest silence that it allows before it is called stalled

	quiet time.Duration // see [timing.quiet]
	first time.Duration // the same, for a stream that has had no event yet
}

func (s *Stream) planWatch(w *watching) watchPlan {
	m := &s.machine
	short := m.timing.shortWatch(m.path.lateness)
	p := watchPlan{renewal: s.renewal(), quiet: m.timing.quiet(m.path.lateness)}
	// By changing over early, an idle stream has no minute with more requests than the later ones.
	p.first = min(short/2, p.quiet)

	silent, sinceEvent := s.report.silence()
	quiet := sinceEvent >= p.quiet
	switch proof := s.chooseProof(p, quiet); {
	case w.unproven:
		p.timeout = m.provingWatch()
	case s.deselect.due(), proof != byShortWatches && silent > m.timing.grace():
		p.timeout = briefWatch // In the second case, the last watch was ended without proof.
	case proof == byShortWatches && quiet && (m.watched || silent >= p.first):
		p.timeout = max((short - silent).Round(time.Second), briefWatch)
	default:
		p.timeout = s.client.watchFor(longWatch())
	}
	if !w.unproven { // To prove life, a watch needs the exact length that the machine chose.
		p.timeout = min(m.path.limit(s.limitForAudit(p.timeout, quiet)), s.client.watchFor(longestWatch))
		p.long = p.timeout > briefWatch && silent+p.timeout > short+time.Second/2
	}
	if p.stallAfter = m.watchStallAfter(); p.timeout > bookmarkSilence {
		p.stallAfter += decisionTime // The timeout counts only from when a busy server got to the request.
	}
	p.latest = (silent + p.timeout + p.stallAfter).Truncate(time.Second) + time.Second
	return p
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

// renewIfSilent interrupts a long watch that has gone too long without proof.
func (s *Stream) renewIfSilent(ctx context.Context, p watchPlan) {
	began := time.Now()
	for ctx.Err() == nil {
		if time.Since(began) > briefWatch {
			s.member.StillWatching()
		}
		proof, renewAfter := s.expectProof(p)
		switch silent, _ := s.report.silence(); {
		case silent < renewAfter && proof == byBookmarks && s.prover.outdated.Load():
			if s.waitToMove(ctx, renewAfter-silent) {
				s.watchdog.interruptWhenIdle()
				return
			}
		case silent < renewAfter:
			if proof == byBookmarks && !s.prover.bookmarked.Load() {
				s.member.AwaitsBookmark(began)
			}
			// The proof may change, with the stream's events and the number of quiet streams. The first
			// wait is shorter, since the monitor can act only once the watch is open.
			_ = backoff.Sleep(ctx, min(renewAfter-silent, max(p.quiet, briefWatch), decisionTime, time.Since(began)+decisionTime/2))
		case proof == byShortWatches || s.waitToDecide(ctx, p):
			s.watchdog.interruptWhenIdle()
			return
		}
	}
}

// decisionQueue holds the streams that want a brief watch, in place of a bookmark.
const decisionQueue api.Queue = "silence"

// waitToDecide waits until the budget allows a brief watch, and the long one after it. It returns
// false if there is proof before that.
func (s *Stream) waitToDecide(ctx context.Context, p watchPlan) bool {
	if s.prover.bookmarked.Load() && time.Since(s.prover.lastFree) > time.Hour {
		// Once bookmarks have begun, they do not stop. So this is a failure, and no cost of being idle.
		s.prover.lastFree = time.Now()
		return s.config.Client.Pace(ctx) == nil
	}
	ctx, cancel := s.report.untilProof(ctx)
	defer cancel()
	late := time.AfterFunc(decisionTime/2, func() {
		s.prover.late.Store(true)
		s.report.expect(p.latest)
	})
	defer late.Stop()
	return s.waitForTwoWatches(ctx, decisionQueue)
}

// waitForTwoWatches reports whether the budget has allowed a brief watch and the long one after it.
func (s *Stream) waitForTwoWatches(ctx context.Context, queue api.Queue) bool {
	budget := s.config.Client.Budget()
	if budget.Wait(ctx, queue) != nil {
		return false
	}
	budget.Spend()
	return true
}

// moveQueue holds the streams whose watch may be on an API server that lags.
const moveQueue api.Queue = "outdated"

// waitToMove reports whether the budget has allowed a brief watch and a long one, within limit.
//
// A balancer of requests may send the version reads to one API server and the watch to another.
// If that one lags, the only sign is a bookmark that is older than a read. But the cache of a
// healthy server is old too if nobody reads from it. So this is no failure, and only a reason to
// open the watch again.
func (s *Stream) waitToMove(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return s.waitForTwoWatches(ctx, moveQueue)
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
}
