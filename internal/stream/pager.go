package stream

import (
	"context"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/ledger"
	"github.com/steadywatch/steadywatch/internal/wire"
)

// pager reads a list in pages. After a failure it goes on from the page that
// failed, so a path that often cuts is still crossed.
type pager struct {
	at     ledger.Version // ask for the objects as they were then, if set
	token  string
	tokens map[uint64]bool // to notice a server that goes in circles
	pages  int
}

// listing is a list to be read, and how.
type listing struct {
	client    *api.Client
	selection api.Selection
	pageSize  int
	patience  time.Duration
	dog       *watchdog
}

// read returns the list's version once all its objects have been given to each.
func (p *pager) read(ctx context.Context, l listing, each func(*wire.Object) error) (ledger.Version, error) {
	for {
		request := l.selection.List(l.pageSize, p.token)
		if p.token == "" && !p.at.IsZero() {
			request = l.selection.ListAt(l.pageSize, p.at.String())
		}
		page, items, err := l.page(ctx, request, each)
		if cause := api.CauseOf(err); cause == api.Expired || cause == api.Invalid || cause == api.Behind {
			*p = pager{}
		}
		if err != nil {
			return ledger.Version{}, err
		}
		if page.Continue == "" {
			*p = pager{}
			return ledger.ParseVersion(page.ResourceVersion), nil
		}
		if err := p.turn(page.Continue); err != nil {
			return ledger.Version{}, err
		}
		if items == 0 {
			if err := l.client.Pace(ctx); err != nil {
				return ledger.Version{}, err
			}
		}
	}
}

func (p *pager) turn(token string) error {
	sum := xxhash.Sum64String(token)
	if p.tokens[sum] {
		*p = pager{}
		return api.Errorf(api.Malformed, "the server's pages go in a circle")
	}
	if p.tokens == nil {
		p.tokens = map[uint64]bool{}
	}
	p.token, p.tokens[sum] = token, true
	p.pages++
	return nil
}

func (l listing) page(ctx context.Context, r api.Request, each func(*wire.Object) error) (page wire.Page, items int, err error) {
	err = l.dog.fetch(ctx, l.client, r, limits{patience: l.patience}, func(resp *api.Response) (own, failure error) {
		page, failure = wire.ReadList(resp.Body, resp.Format, l.selection.Resource.TypeMeta(), func(o *wire.Object) error {
			l.dog.rest()
			items++
			own = each(o)
			l.dog.wait(time.Now())
			return own
		})
		return own, failure
	})
	return page, items, err
}

// Scan gives each the identity of every selected object. It makes one attempt.
func Scan(ctx context.Context, client *api.Client, selection api.Selection, maxSilence time.Duration, each func(*wire.Object) error) error {
	selection.Media = api.Metadata
	l := listing{client: client, selection: selection, pageSize: fullPage, patience: maxSilence, dog: new(watchdog)}
	_, err := new(pager).read(ctx, l, each)
	return err
}
