package stream

import (
	"context"
	"errors"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// source reads one selection from the server, under a watchdog.
type source struct {
	client    *api.Client
	selection api.Selection
	limits    limits
	watchdog  *watchdog
	pace      *pace
	hooks     ProxyHooks
	answered  func(*api.Response) // if not nil, gets each 200 before its body is read

	began     time.Time     // when the last request was sent
	opened    bool          // a watch was answered with 200
	busy      time.Duration // spent on the events of watches
	lastEvent time.Time     // when the last of them was done with
}

func (s *source) fetch(ctx context.Context, r api.Request, read func(io.Reader, wire.Format) (own, failure error)) error {
	err := s.pace.wait(ctx, r)
	if s.began = time.Now(); err != nil {
		return err
	}
	err = s.watchdog.fetch(ctx, s.client, r, s.limits, s.hooks, func(resp *api.Response) (own, failure error) {
		if s.answered != nil {
			s.answered(resp)
		}
		return read(resp.Body, resp.Format)
	})
	s.pace.answered(r, err)
	return err
}

// events gives each the events of a watch, and returns nil at a clean end.
func (s *source) events(ctx context.Context, r api.Request, each func(*wire.Event) error) error {
	return s.fetch(ctx, r, func(body io.Reader, format wire.Format) (own, failure error) {
		s.opened = true
		events := wire.NewEventReader(body, format, s.selection.Resource.TypeMeta())
		for {
			e, err := events.Next()
			switch {
			case errors.Is(err, io.EOF):
				return nil, nil
			case err != nil:
				return nil, err
			case e.Type == watch.Error:
				return api.StatusError(e.Status), nil
			case e.Type == watch.Bookmark:
				s.hooks.Typed(metav1.TypeMeta{APIVersion: string(e.Object.APIVersion), Kind: string(e.Object.Kind)})
			}
			s.watchdog.pause()
			began := time.Now()
			if err := each(e); err != nil {
				return err, nil
			}
			s.lastEvent = time.Now()
			s.busy += s.lastEvent.Sub(began)
			s.watchdog.resume(s.lastEvent)
		}
	})
}

var errListEnd = errors.New("end of the streaming list")

// streamingList returns the list's version once each has had all its objects.
func (s *source) streamingList(ctx context.Context, r api.Request, each func(*wire.Object) error) (version ledger.Version, err error) {
	err = s.events(ctx, r, func(e *wire.Event) error {
		switch {
		case e.InitialEnd:
			version = ledger.ParseVersion(e.Object.ResourceVersion)
			return errListEnd
		case e.Type == watch.Added:
			return each(&e.Object)
		}
		return api.Errorf(api.Invalid, "the server answered a streaming list with a plain watch")
	})
	switch {
	case errors.Is(err, errListEnd):
		return version, nil
	case err == nil:
		err = api.Errorf(api.Closed, "the streaming list was closed before its end")
	}
	return ledger.Version{}, err
}

func (s *source) page(ctx context.Context, r api.Request, each func(*wire.Object) error) (page wire.Page, items int, err error) {
	err = s.fetch(ctx, r, func(body io.Reader, format wire.Format) (own, failure error) {
		page, failure = wire.ReadList(body, format, s.selection.Resource.TypeMeta(), func(o *wire.Object) error {
			s.watchdog.pause()
			items++
			own = each(o)
			s.watchdog.resume(time.Now())
			return own
		})
		return own, failure
	})
	if err == nil {
		s.hooks.Typed(page.ItemType())
	}
	return page, items, err
}

// Scan gives each the identity of every selected object. It makes one attempt.
func Scan(ctx context.Context, client *api.Client, selection api.Selection, stallAfter time.Duration, each func(*wire.Object) error) error {
	selection.Media = api.Metadata
	from := &source{client: client, selection: selection, limits: limits{stallAfter: stallAfter}, watchdog: new(watchdog), hooks: defaultHooks{}}
	_, err := new(pager).read(ctx, from, each)
	return err
}
