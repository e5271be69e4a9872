package stream

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const (
	fullPage = 500

	// slowPage is the least that a page shrinks to when none of it arrived.
	slowPage = 50

	// pagesBeforeGrowth is how many good pages make the size double, the first time.
	pagesBeforeGrowth = 4

	// longestLastName keeps a continue token, which may take eight bytes for each of
	// the last name's, within the 8 KiB that gateways allow a URL.
	longestLastName = 512
)

// pager reads a list in pages. After a failure it goes on from the page that
// failed, with a size that has worked on this path. The zero value is at the start.
type pager struct {
	at     ledger.Version // ask for the objects as they were then, if set
	token  string
	tokens map[uint64]bool // to notice a server that repeats a token
	pages  int             // read so far, for noticing progress

	size     int // zero for fullPage
	badEnd   int // the items of this page, when its last name made the token useless
	shrinks  int
	good     int // pages since the size changed
	expiries int // of tokens; after two, one try has no pages at all
}

// restart goes back to the first page, and keeps what is known of the path.
func (p *pager) restart() { p.at, p.token, p.tokens, p.badEnd = ledger.Version{}, "", nil, 0 }

// withoutPages makes the next request one for all objects.
func (p *pager) withoutPages() {
	p.restart()
	p.expiries = 2
}

// read returns the list's version once each has had all its objects.
func (p *pager) read(ctx context.Context, from *source, each func(*wire.Object) error) (ledger.Version, error) {
	for {
		var endsBadly bool
		request := p.request(from.selection)
		page, items, err := from.page(ctx, request, func(o *wire.Object) error {
			// The token is JSON, so after an ambiguous name it skips or repeats objects.
			// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/storage/continue.go#L88
			endsBadly = len(o.Name) > longestLastName || wire.Ambiguous(o.Name)
			return each(o)
		})
		if api.CauseOf(err) == api.Invalid && api.RetryAfter(err) == 0 && request.Query.Has("limit") && p.at.IsZero() {
			p.withoutPages() // The server may refuse limit or continue.
			continue
		}
		if err != nil {
			p.failed(err, items)
			return ledger.Version{}, err
		}
		if page.ResourceVersion == "" && !strings.HasSuffix(page.Kind, "List") && page.Kind != "Table" {
			return ledger.Version{}, api.Errorf(api.Malformed, "the answer has no resourceVersion, and is not called a list")
		}
		if page.Continue == "" {
			*p = pager{}
			return ledger.ParseVersion(page.ResourceVersion), nil
		}
		if endsBadly && items > p.badEnd {
			// Ask for the same page, as it was, but longer.
			p.at, p.badEnd = ledger.ParseVersion(page.ResourceVersion), items
		} else if err := p.nextPage(page.Continue); err != nil {
			return ledger.Version{}, err
		}
		if items < fullPage {
			if err := from.client.Pace(ctx); err != nil {
				return ledger.Version{}, err
			}
		}
	}
}

func (p *pager) request(s api.Selection) api.Request {
	size := max(cmp.Or(p.size, fullPage), 2*p.badEnd)
	if p.expiries >= 2 {
		size, p.expiries = 0, 0
	}
	if p.token == "" && !p.at.IsZero() {
		return s.ListAt(size, p.at.String())
	}
	return s.List(size, p.token)
}

func (p *pager) failed(err error, items int) {
	cause, size := api.CauseOf(err), cmp.Or(p.size, fullPage)
	p.badEnd = 0
	switch cut := cause == api.Broken || cause == api.Stalled; {
	case cause == api.Expired:
		p.expiries++
		p.restart()
	case cause == api.Invalid, cause == api.Behind:
		p.restart()
	case cut && items > 0:
		p.size, p.good = min(size, max(items*3/4, 1)), 0
		p.shrinks++
	case cut, cause == api.ServerError, errors.Is(err, errNoRoom):
		p.size, p.good = min(size, max(size/2, slowPage)), 0
	}
}

func (p *pager) nextPage(token string) error {
	sum := xxhash.Sum64String(token)
	if p.tokens[sum] {
		p.withoutPages()
		return api.Errorf(api.Malformed, "the server repeats a continue token")
	}
	if p.tokens == nil {
		p.tokens = map[uint64]bool{}
	}
	p.token, p.tokens[sum], p.badEnd = token, true, 0
	p.pages++
	if p.good++; p.good >= pagesBeforeGrowth<<min(p.shrinks, 8) {
		p.size, p.good = min(2*p.size, fullPage), 0
	}
	return nil
}
