package monitor

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// Stream is what the monitor needs of a stream. It calls from goroutines of its own, and
// no method may call the monitor.
type Stream interface {
	Progress() Progress

	// Read makes a version read, and gives up on it after limit.
	Read(ctx context.Context, r api.Request, limit time.Duration) (version uint64, err error)

	// VersionRead says that the server had reached version by the given time.
	VersionRead(version uint64, at time.Time)

	// Wake says that there is [News].
	Wake()
}

// Progress says how far a stream has come. Here, a version that is no number is zero.
type Progress struct {
	Position, Epoch uint64
	LastProof       time.Time
	MaxSilence      time.Duration // within which the stream itself would notice a failure
}

// News is what the monitor has found about a stream since it was last asked.
type News struct {
	Rollback *Rollback
	Audit    bool       // events may be missing
	Frozen   *api.Error // the server answers nothing, so the watch must be given up

	// Cache is the present fault of the server's watch cache, or nil.
	Cache *api.Error
}

// Rollback says that the server is at Version, although the stream had come further.
type Rollback struct {
	Version uint64
	Stream  Progress
}

// Member is one stream's place in a [Monitor]. It is safe for concurrent use.
type Member struct {
	monitor  *Monitor
	stream   Stream
	resource *resource
	budgeted bool
	hasNews  atomic.Bool

	// These are guarded by the monitor's lock.
	selection    api.Selection
	target       *target // nil while the stream is not watching
	quiet, short bool
	asked        time.Time // since when a read is wanted, if one is
	sawRestore   time.Time
	news         News
	redial       struct {
		count int
		at    time.Time
	}
}

// Join adds a stream, which is taken to be quiet. Its short watches are limited by the
// budget if budgeted is true.
func (m *Monitor) Join(stream Stream, s api.Selection, budgeted bool) *Member {
	key := resourceKey{s.Resource.GroupResource(), fmt.Sprint(s.Extra)}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.resources[key] == nil {
		m.resources[key] = &resource{key: key}
	}
	member := &Member{monitor: m, stream: stream, resource: m.resources[key], budgeted: budgeted, selection: s}
	member.resource.users++
	if member.news.Cache = member.resource.fault; member.news.Cache != nil {
		member.hasNews.Store(true)
	}
	m.members++
	member.set(true, false)
	m.divideBudget()
	return member
}

func (s *Member) lock() (unlock func()) {
	s.monitor.mu.Lock()
	return s.monitor.mu.Unlock
}

// Leave removes the stream.
func (s *Member) Leave() {
	defer s.lock()()
	s.detach()
	s.set(false, false)
	s.monitor.members--
	s.monitor.divideBudget()
	s.monitor.release(s.resource)
}

// Watching says that a watch has opened on a connection.
func (s *Member) Watching(selection api.Selection, connection api.Connection) {
	defer s.lock()()
	s.selection = selection
	s.attach(connection)
}

// StillWatching says that a watch has gone on for some time. If it has had no answer, its
// connection is not known, and the server may be frozen.
func (s *Member) StillWatching() {
	defer s.lock()()
	if s.target == nil && s.news.Frozen == nil {
		s.attach(api.Connection{})
	}
}

func (s *Member) attach(connection api.Connection) {
	key := targetKey{s.resource, connection}
	if s.target != nil && s.target.targetKey == key {
		return
	}
	recovered := s.target == nil
	s.detach()
	s.target = s.monitor.target(key)
	if recovered && !s.asked.IsZero() {
		s.retrySoon() // Reads that failed in an outage say nothing of the server that is back.
	}
	s.target.members[s] = struct{}{}
	if s.resource.restored != nil {
		s.setCache(s.resource.restored)
	}
	if !s.asked.IsZero() || s.news.Cache != nil {
		s.target.asked = true
	}
	s.monitor.watchFrozen()
	s.monitor.schedule()
}

// Listing says that the stream has stopped watching, in order to list.
func (s *Member) Listing() {
	defer s.lock()()
	s.detach()
}

// Failed says that a request has failed. A stream that the server refuses is not quiet. Any
// other failure may be a restart of the server, which mends its watch cache.
func (s *Member) Failed(refused bool) {
	defer s.lock()()
	if !refused {
		s.resource.restored, s.resource.fault = nil, nil
		if s.target != nil {
			s.target.restored = false // A check that is running may have begun before the restart.
		}
	}
	s.detach()
	s.set(s.quiet && !refused, false)
}

func (s *Member) detach() {
	if s.target != nil {
		delete(s.target.members, s)
		s.target = nil
	}
	s.news.Frozen = nil
}

// FewStreams is how many streams can afford short watches, and need not wait to audit.
const FewStreams = 10

// Quiet says whether the stream is without events. It reports whether the stream may use
// short watches when it is; wanted says that it would.
func (s *Member) Quiet(quiet, wanted bool) (short bool) {
	defer s.lock()()
	others := s.monitor.quiet - count(s.budgeted && s.quiet)
	short = wanted && (!s.budgeted || others < FewStreams)
	s.set(quiet, quiet && short)
	return short
}

func (s *Member) set(quiet, short bool) {
	m, changed := s.monitor, short != s.short
	if s.budgeted {
		m.quiet += count(quiet) - count(s.quiet)
		m.short += count(short) - count(s.short)
	}
	s.quiet, s.short = quiet, short
	if changed {
		m.divideBudget()
	}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// Ask asks for a version read soon, as the server may have gone back.
func (s *Member) Ask() {
	defer s.lock()()
	if s.asked = time.Now(); s.target != nil {
		s.target.asked = true
		s.monitor.schedule()
	}
}

// SawBehind says that a list has worked, and was older than the stream. Reads that have failed no longer put off the next.
func (s *Member) SawBehind() {
	defer s.lock()()
	if s.target != nil {
		s.retrySoon()
	}
}

func (s *Member) retrySoon() {
	if soon := s.target.checked.Add(s.monitor.maxSilence / 6); soon.Before(s.target.notBefore) {
		s.target.notBefore = backoff.Later(soon, s.target.retryAfter)
	}
}

// Asked reports whether a read that the stream has asked for is still to come.
func (s *Member) Asked() bool {
	defer s.lock()()
	return !s.asked.IsZero()
}

// leasePeriod is how often even an idle server writes to etcd. A version read starts the bookmarks
// of a watch only if there has been a write since the watch began.
const leasePeriod = 10 * time.Second

// AwaitsBookmark has a version read made in time for the first bookmark of a watch.
func (s *Member) AwaitsBookmark(began time.Time) {
	defer s.lock()()
	if t := s.target; t != nil && t.checked.Before(began.Add(leasePeriod)) && t.failures == 0 {
		// All other targets may want their reads at the same time.
		if due := began.Add(max(leastPeriod-s.monitor.readTime(len(s.monitor.targets)-1), leasePeriod)); due.Before(t.due) {
			t.due = due
			s.monitor.schedule()
		}
	}
}

// SawBookmark notes that the server sends bookmarks for the resource.
func (s *Member) SawBookmark() {
	defer s.lock()()
	s.resource.bookmarks = true
}

// Streamed notes the answer to a streaming list, which needs a current watch cache.
func (s *Member) Streamed(err error) {
	defer s.lock()()
	s.resource.cache.learn(err)
}

// CacheFollowsReads reports whether a version read is known to move the watch cache.
func (s *Member) CacheFollowsReads() bool {
	defer s.lock()()
	return s.resource.cache == keepsUp
}

// CacheTested reports whether no version read is still to show if the resource has a watch cache.
func (s *Member) CacheTested() bool {
	defer s.lock()()
	return s.resource.cache != untested || s.resource.form == streaming
}

// Cached reports whether the resource is known to have a watch cache.
func (s *Member) Cached() bool {
	defer s.lock()()
	return s.resource.bookmarks || s.resource.cache == lagging
}

// News returns what has been found, if anything has. It is cheap otherwise.
func (s *Member) News() (_ News, ok bool) {
	if !s.hasNews.Load() {
		return News{}, false
	}
	defer s.lock()()
	news := s.news
	s.news = News{Cache: news.Cache}
	s.hasNews.Store(false)
	return news, true
}

// HasNews reports whether [Member.News] has any.
func (s *Member) HasNews() bool { return s.hasNews.Load() }

// setCache tells the stream when a fault of the watch cache begins or ends.
func (s *Member) setCache(fault *api.Error) {
	changed := (fault == nil) != (s.news.Cache == nil)
	if s.news.Cache = fault; changed {
		s.wake()
	}
}

func (s *Member) wake() {
	s.hasNews.Store(true)
	s.stream.Wake()
}
