package drill

import (
	"slices"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/support/resourceversion"
)

// A versionRange is the versions from which a client may watch, given what it has been sent.
type versionRange struct {
	lowest, highest string   // what it has certainly received, and what it may have
	lists           []string // the versions of its lists, any of which it may have used
	lastEvent       string   // the version of the last change that it has certainly received
	incomplete      string   // a version of which it lacks some events, until its next watch or list
	listed          bool     // it has listed since its last watch
	needsList       bool     // it has no valid version
}

// wrongVersion finds a watch, opened since the fault, that replays or skips.
func (w watchTraffic) wrongVersion() (failure, bool) {
	var v versionRange
	for i, r := range w.requests {
		if i > w.first && r.Verb == faults.VerbWatch && !r.IsStreamingList() && r.Accepted() && !w.wasHit(r) {
			if f, found := v.check(r, isStable(r.Request, w.firstHitAt, w.now)); found {
				return f, true
			}
		}
		if w.copies() > 1 && i > w.first && broughtState(r.Request) {
			break // It is unknown which copy has listed, and which has not got the 410 yet.
		}
		v.add(r, w.copies() == 1)
		if isExpired(r.Request) || w.relist && w.wasHit(r) {
			v.needsList = true
		}
		if w.midVersion && w.wasHit(r) {
			v.incomplete = r.LastResourceVersion
		}
	}
	return failure{}, false
}

func (v *versionRange) check(r request, stable bool) (failure, bool) {
	version := r.ResourceVersion
	switch {
	case v.needsList && stable:
		return failureOf(NoRelist)
	case v.incomplete != "" && version == v.incomplete:
		return failureOf(Skipped, version, justBefore(version))
	case v.needsList, v.highest == "", slices.Contains(v.lists, version) && (v.listed || !resourceversion.Older(version, v.lowest)):
	case !namesVersion(r.Request) && !v.listed:
		return failureOf(NoVersion, v.highest)
	case !namesVersion(r.Request):
	case version == justBefore(v.lowest) && v.lowest == v.lastEvent: // More events may have that version.
	case resourceversion.Older(version, v.lowest):
		f, _ := failureOf(Replayed, version, v.highest)
		f.beganWrong = len(v.lists) > 0 && resourceversion.Older(version, v.lists[0])
		return f, true
	case resourceversion.Older(v.highest, version):
		return failureOf(Skipped, version, v.highest)
	}
	return failure{}, false
}

func justBefore(version string) string { return ledger.ParseVersion(version).Previous().String() }

// add applies one request. Copies of a watch move at different speeds, so only
// a single copy has certainly received what was sent.
func (v *versionRange) add(r request, alone bool) {
	if broughtState(r.Request) || r.Verb == faults.VerbWatch && r.Accepted() {
		v.incomplete = ""
	}
	if broughtState(r.Request) {
		v.listed, v.needsList = true, false
		if r.Verb == faults.VerbList && r.LastResourceVersion != "" {
			if v.highest == "" {
				v.lowest, v.highest = r.LastResourceVersion, r.LastResourceVersion
			}
			v.lists = append(v.lists, r.LastResourceVersion)
		}
	}
	if r.Verb != faults.VerbWatch {
		return
	}
	if alone && v.listed && slices.Contains(v.lists, r.ResourceVersion) {
		v.lowest = r.ResourceVersion // It has used that list.
	}
	// A client that names no version after its list may do so again, until it is sent one.
	if namesVersion(r.Request) || r.LastResourceVersion != "" {
		v.listed = false
	}
	if r.Accepted() && namesVersion(r.Request) && !r.IsStreamingList() {
		v.highest = newer(v.highest, r.ResourceVersion)
	}
	v.highest = newer(newer(v.highest, r.NewestChange), r.LastResourceVersion)
	if alone {
		v.lowest, v.lastEvent = newer(v.lowest, r.received), newer(v.lastEvent, r.received)
	}
}
