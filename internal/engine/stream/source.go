package stream

import (
	"bytes"
	"cmp"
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
	ahead     *readAhead // nil if no consumer can be slow
	streams   bool       // a new list would be a streaming list
	pace      *pace
	hooks     ProxyHooks
	answered  func(*api.Response) // if not nil, gets each 200 before its body is read
	next      *openedWatch        // if not nil, it stands for the next request

	began     time.Time     // when the last request was sent
	lastRead  time.Time     // when its response ended, which may be long before the consumer was done
	paused    time.Duration // before requests, for the stream's pace or a Retry-After
	opened    bool          // a watch was answered with 200
	busy      time.Duration // spent on the events of watches, and on those ahead of an early response
	lastEvent time.Time     // when the last of them was done with
	now       time.Time     // when the present one was read, or else the headers: all that handle it share this reading of the clock

	endedInEvent bool // a watch failed or was interrupted, with a part of an event read
}

// open sends a request, once the stream's pace allows it.
func (s *source) open(ctx context.Context, r api.Request) (*body, error) {
	if s.next != nil {
		return s.next.take(s)
	}
	wanted := time.Now()
	err := s.pace.wait(ctx, r)
	s.began = time.Now()
	if s.paused += s.began.Sub(wanted); err != nil {
		return nil, err
	}
	b, err := s.watchdog.open(ctx, s.client, r, s.limits)
	s.pace.answered(r, err)
	return b, err
}

// respond gives read the response to r, which may have been read ahead. read returns either
// its own error, or a failure to read for respond to classify.
func (s *source) respond(ctx context.Context, r api.Request, read func(*response) (own, failure error)) error {
	ahead := cmp.Or(s.ahead, new(readAhead))
	if s.next != nil {
		ahead.stop()
	}
	in := ahead.take(r)
	if in == nil {
		b, err := s.open(ctx, r)
		if err != nil {
			ahead.finish(err)
			return err
		}
		in = ahead.begin(r, b, s.began)
	}
	if s.began = in.began; in.early {
		s.busy += time.Since(in.began) // It has waited for the consumer, and not for the server.
	}
	err := in.consume(ctx, s, read)
	ahead.finish(err)
	if in.body != nil {
		in.body.close()
		s.lastRead = in.body.arrived
	}
	if !in.early {
		s.pace.answered(r, err)
	}
	return err
}

// events gives each the events of a watch, and returns nil at a clean end. If the watch was
// opened ahead, with another timeout, its end proves nothing and gives [errInterrupted].
func (s *source) events(ctx context.Context, r api.Request, each func(*wire.Event) error) error {
	return s.respond(ctx, r, func(in *response) (own, failure error) {
		s.opened, s.now = true, time.Now()
		events := wire.NewEventReader(in, in.format(), s.selection.Resource.TypeMeta())
		at := placeOf(r)
		in.setPreview(s, func() preview { return at.previewEvents(in.format(), events.Unread()) })
		for {
			e, err := events.Next()
			switch {
			case errors.Is(err, io.EOF) && in.early && !r.Lists():
				return errInterrupted, nil
			case errors.Is(err, io.EOF):
				return nil, nil
			case err != nil:
				s.endedInEvent = len(bytes.TrimSpace(events.Unread())) > 0
				return nil, err
			case e.Type == watch.Error:
				return api.StatusError(e.Status), nil
			case e.Type == watch.Bookmark:
				s.hooks.Typed(metav1.TypeMeta{APIVersion: string(e.Object.APIVersion), Kind: string(e.Object.Kind)})
			}
			in.enterConsumer(at.saw(e))
			s.now = time.Now()
			err = each(e)
			in.leaveConsumer(err)
			if err != nil {
				return err, nil
			}
			s.lastEvent = time.Now()
			s.busy += s.lastEvent.Sub(s.now)
		}
	})
}

// waited returns how long the present event has taken to come, without the time spent on earlier ones.
func (s *source) waited() time.Duration { return s.now.Sub(s.began) - s.busy }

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
	err = s.respond(ctx, r, func(in *response) (own, failure error) {
		list := wire.NewListReader(in, in.format(), s.selection.Resource.TypeMeta())
		in.setPreview(s, func() preview { return previewPage(placeOf(r).pageSize, list.Preview()) })
		page, failure = list.Read(func(o *wire.Object) error {
			items++
			in.enterConsumer(ledger.Version{})
			own = each(o)
			in.leaveConsumer(own)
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
