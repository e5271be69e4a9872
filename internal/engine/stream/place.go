package stream

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// place is how far a list and the watches after it have been read. It tells which request the
// stream will make when it gets there.
type place struct {
	listing  bool
	relist   bool   // the list has yet to begin
	token    string // of the next page
	pageSize int
	position Checkpoint // after the list

	// How the last response went.
	watched        bool // it was a watch
	afterLastEvent bool // an ERROR or the end of a streaming list has come, so nothing more is needed
	failure        error
}

// A preview reads the rest of a response only to find the place after it.
type preview func(rest io.Reader, of *response) (place, error)

// placeOf returns the place before the response to r.
func placeOf(r api.Request) place {
	if r.Lists() {
		size, _ := strconv.Atoi(r.Query.Get("limit")) // It is zero if there is none.
		return place{listing: true, token: r.Query.Get("continue"), pageSize: size}
	}
	return place{watched: true, position: Checkpoint{ResourceVersion: ledger.ParseVersion(r.Query.Get("resourceVersion"))}}
}

// request returns the next request, if there can be one.
func (p *place) request(from *source) (_ api.Request, ok bool) {
	s := from.selection
	switch {
	case p.relist && from.streams:
		return s.StreamingList(), true
	case p.listing:
		return s.List(p.pageSize, p.token), p.relist || p.token != ""
	}
	return s.Watch(p.position.complete().String(), earlyWatch), !p.position.complete().IsZero()
}

// saw moves the place past an event. For a change on a watch, it returns the version.
func (p *place) saw(e *wire.Event) (change ledger.Version) {
	switch version := ledger.ParseVersion(e.Object.ResourceVersion); {
	case e.Type == watch.Error:
		p.failure, p.afterLastEvent = api.StatusError(e.Status), true
	case p.listing && e.InitialEnd:
		p.listing, p.position.ResourceVersion, p.afterLastEvent = false, version, true
	case p.position.ResourceVersion.IsZero(): // Only a list can give the first position.
	case e.Type == watch.Bookmark:
		p.position.sawBookmark(version)
	default:
		p.position.sawEvent(version, e.Type == watch.Deleted)
		return version
	}
	return ledger.Version{}
}

// previewEvents returns the preview of a watch or a streaming list, whose next bytes are unread.
func (p *place) previewEvents(format wire.Format, unread []byte) preview {
	next, unread := *p, bytes.Clone(unread)
	return func(rest io.Reader, of *response) (place, error) {
		events := wire.NewEventReader(io.MultiReader(bytes.NewReader(unread), rest), format, metav1.TypeMeta{})
		for first := of.early; !next.afterLastEvent; {
			e, err := events.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return next, err
			}
			if of.early {
				of.body.progress()
			}
			if before := next.position.ResourceVersion; !next.saw(e).IsZero() && first && before != next.position.ResourceVersion {
				first = false
				of.ahead.mu.Lock()
				of.firstChange = of.body.arrived
				of.ahead.mu.Unlock()
			}
		}
		return next, nil
	}
}

// previewPage returns the preview of a page, from the function that [wire.ListReader.Preview] gave.
func previewPage(size int, read func(io.Reader) (wire.Page, error)) preview {
	return func(rest io.Reader, _ *response) (place, error) {
		page, err := read(rest)
		position := Checkpoint{ResourceVersion: ledger.ParseVersion(page.ResourceVersion)}
		return place{listing: page.Continue != "", token: page.Continue, pageSize: size, position: position}, err
	}
}

// preview returns the preview of r, the whole response to the place's request.
func (p *place) preview(r *response) preview {
	if !r.request.Query.Has("watch") {
		return previewPage(p.pageSize, wire.NewListReader(nil, r.format(), metav1.TypeMeta{}).Preview())
	}
	return (&place{listing: p.listing, watched: !p.listing, position: p.position}).previewEvents(r.format(), nil)
}
