package drill

import (
	"net/http"
	"slices"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/support/resourceversion"
)

// A position is the versions from which a client may watch, given what it has been sent.
type position struct {
	least, most string   // what its watches have brought: surely, and at best
	lists       []string // the versions of its lists, any of which it may have taken up
	listed      bool     // it has listed since its last watch
	listOwed    bool     // it has lost its place
}

// wrongVersion finds a watch, opened since the fault, that replays or skips.
func (c caseFile) wrongVersion() (flaw, bool) {
	var p position
	for i, r := range c.requests {
		if i > c.first && r.Verb == faults.VerbWatch && !r.IsStreamingList() && r.Status == http.StatusOK && !c.wasHit(r) {
			if f, found := p.check(r, holds(r.Request, c.reached, c.now)); found {
				return f, true
			}
		}
		if c.copies() > 1 && i > c.first && broughtState(r.Request) {
			break // There is no telling which copy has listed, and which is yet to hear that it must.
		}
		p.follow(r, c.copies() == 1)
		if isExpired(r.Request) || c.relist && c.wasHit(r) {
			p.listOwed = true
		}
	}
	return flaw{}, false
}

func (p *position) check(r request, held bool) (flaw, bool) {
	version := r.ResourceVersion
	switch {
	case p.listOwed && held:
		return flawOf(NoRelist)
	case p.listOwed, p.most == "", slices.Contains(p.lists, version) && (p.listed || !resourceversion.Older(version, p.least)):
	case !namesVersion(r.Request) && !p.listed:
		return flawOf(NoVersion, p.most)
	case !namesVersion(r.Request):
	case version == justBefore(p.least) && !slices.Contains(p.lists, p.least): // More events may have that version.
	case resourceversion.Older(version, p.least):
		return flawOf(Replayed, version, p.most)
	case resourceversion.Older(p.most, version):
		return flawOf(Skipped, version, p.most)
	}
	return flaw{}, false
}

func justBefore(version string) string { return ledger.ParseVersion(version).Previous().String() }

// follow takes in one request. Copies of a watch move at their own pace, so only
// one that is alone has surely had what came.
func (p *position) follow(r request, alone bool) {
	if broughtState(r.Request) {
		p.listed, p.listOwed = true, false
		if r.Verb == faults.VerbList && r.LastResourceVersion != "" {
			if p.most == "" {
				p.least, p.most = r.LastResourceVersion, r.LastResourceVersion
			}
			p.lists = append(p.lists, r.LastResourceVersion)
		}
	}
	if r.Verb != faults.VerbWatch {
		return
	}
	if alone && p.listed && slices.Contains(p.lists, r.ResourceVersion) {
		p.least = r.ResourceVersion // It has taken that list up.
	}
	// A client that names no version after its list may do so again, until it is sent one.
	if namesVersion(r.Request) || r.LastResourceVersion != "" {
		p.listed = false
	}
	if r.Status == http.StatusOK && namesVersion(r.Request) && !r.IsStreamingList() {
		p.most = newer(p.most, r.ResourceVersion)
	}
	p.most = newer(newer(p.most, r.NewestChange), r.LastResourceVersion)
	if alone {
		p.least = newer(p.least, r.settled)
	}
}
