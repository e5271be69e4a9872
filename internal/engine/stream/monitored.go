package stream

import (
	"context"
	"fmt"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// monitored is the stream as a [monitor.Stream]. Its methods run beside the stream's goroutine.
type monitored struct{ *Stream }

func (s monitored) Progress() monitor.Progress { return s.report.progress() }
func (s monitored) Wake()                      { s.watchdog.interruptWhenIdle() }

func (s monitored) VersionRead(version uint64, at time.Time) {
	s.versionRead(ledger.Numbered(version), at)
}

func (s monitored) Read(ctx context.Context, r api.Request, limit time.Duration) (uint64, error) {
	if left := s.pace.retryIn(r); left > 0 {
		return 0, &api.Error{Cause: api.Throttled, RetryAfter: left, Err: fmt.Errorf("the server has asked to wait for %v", left)}
	}
	from := source{client: s.config.Client, limits: limits{stallAfter: limit}, watchdog: new(watchdog), pace: s.pace, hooks: defaultHooks{}}
	if !r.Lists() { // Headers alone are no proof: a gateway may send them.
		return 0, from.events(ctx, r, func(*wire.Event) error { return nil })
	}
	if s.readsByWatch.Load() {
		return 0, from.answersWatch(ctx, r)
	}
	version, err := from.listVersion(ctx, r)
	return version.Number(), err
}

// versionRead notes that the server had reached a version at a time. Any goroutine may call it.
func (s *Stream) versionRead(version ledger.Version, at time.Time) {
	if !s.HasBacklog() { // Otherwise the position is old, whether bookmarks come or not.
		s.prover.versionRead(version, s.report.snapshot().ResourceVersion, at)
	}
	s.ahead.versionRead(version, at)
}

// takeNews acts on what the monitor has found. It returns an error if the server is frozen.
func (s *Stream) takeNews() error {
	news, ok := s.member.News()
	if !ok {
		return nil
	}
	if news.Cache == nil {
		s.report.setFault(faultyCache, nil)
	} else {
		s.report.setFault(faultyCache, fmt.Errorf("watch %s: %w", s.report.name, news.Cache))
	}
	if news.Audit && !s.positionOnly {
		s.auditor.require()
	}
	if news.Rollback != nil {
		s.monitorFoundRollback(news.Rollback)
	} else if news.Frozen != nil {
		return news.Frozen
	}
	return nil
}

// answersWatch makes a version read as a brief watch, which shows only that the server is not frozen.
// A server whose lists have no version may ignore their limit and selector too.
func (s *source) answersWatch(ctx context.Context, r api.Request) error {
	r.Query.Del("limit")
	r.Query.Set("watch", "true")
	r.Query.Set("timeoutSeconds", "1")
	r.Accept = api.JSON.Watch
	return s.respond(ctx, r, func(*response) (own, failure error) { return nil, nil })
}

// listVersion returns the version of a list or a streaming list, and ignores its objects.
func (s *source) listVersion(ctx context.Context, r api.Request) (ledger.Version, error) {
	ignore := func(*wire.Object) error { return nil }
	if r.Query.Has("watch") {
		return s.streamingList(ctx, r, ignore)
	}
	page, _, err := s.page(ctx, r, ignore)
	return ledger.ParseVersion(page.ResourceVersion), err
}

// serverVersion asks where the server is, as cheaply as it can.
func (s *source) serverVersion(ctx context.Context) (version ledger.Version, err error) {
	_, err = monitor.ReadVersion(ctx, s.selection, func(ctx context.Context, r api.Request) (_ uint64, err error) {
		version, err = s.listVersion(ctx, r)
		return version.Number(), err
	})
	return version, err
}
