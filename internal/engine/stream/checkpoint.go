package stream

import (
	"cmp"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
)

// Origin says how a change was found.
type Origin string

// The origins.
const (
	Watched  Origin = ""         // on the watch
	Initial  Origin = "initial"  // in the list at the first start
	Late     Origin = "late"     // in the first list of a stream that began later
	Inferred Origin = "inferred" // in a list after a gap
)

// Checkpoint is all that a stream needs, beside its ledger, to resume.
type Checkpoint struct {
	// ResourceVersion is the latest version. A list moves it only when complete.
	ResourceVersion ledger.Version `json:"position"`

	// Replay is where a watch resumes while more events may have the position's
	// version. It is zero once they have all come.
	Replay ledger.Version `json:"replay,omitzero"`

	// Epoch counts rollbacks.
	Epoch uint64 `json:"epoch,omitzero"`

	// TrustedLists counts the lists that were trusted although they contradicted earlier events.
	// Each may have brought back a deleted object, whose next deletion needs an ID of its own.
	TrustedLists uint64 `json:"rewinds,omitzero"`

	// Opaque says that the server has given a version that is no number, and
	// MixedFormats that a list and a watch have given one state two versions.
	Opaque       bool `json:"opaque,omitzero"`
	MixedFormats bool `json:"respelled,omitzero"`

	// PendingList is the origin of the list that must be completed before any watch.
	PendingList Origin `json:"owed,omitzero"`

	// TrustNextList says that the server contradicts what it sent before, and that the
	// pending list is to be trusted.
	TrustNextList bool `json:"rewound,omitzero"`

	// Resync says that the consumer needs to see every body again.
	Resync bool `json:"restate,omitzero"`

	// FilterStale says that each entry's FilterState is out of date. It comes with Resync.
	FilterStale bool `json:"unmarked,omitzero"`

	// Reread says that the consumer needs the bodies of the [Unread] Secrets. It
	// holds for one run.
	Reread bool `json:"-"`

	// Salt makes the IDs of the pending list's changes differ from earlier ones for the same
	// versions, as when a namespace is selected for a second time.
	Salt string `json:"salt,omitzero"`
}

// complete returns the latest version whose events have all come, which is where
// a watch resumes.
func (c *Checkpoint) complete() ledger.Version { return cmp.Or(c.Replay, c.ResourceVersion) }

// watchFrom returns the resourceVersion of the next watch.
func (c *Checkpoint) watchFrom() string {
	if c.Unversioned() {
		return ""
	}
	return c.complete().String()
}

// Unversioned reports whether the position only says that a list without a version was complete.
func (c *Checkpoint) Unversioned() bool { return c.ResourceVersion == noVersion }

// sawEvent moves the position to an event's version, but never backwards.
func (c *Checkpoint) sawEvent(version ledger.Version, deleted bool) {
	switch {
	case version.Before(c.ResourceVersion), version.IsZero(), c.Unversioned():
		return
	case version.Ordered():
		c.Replay = version.Previous()
	case version == c.ResourceVersion:
	case deleted:
		c.Replay = c.ResourceVersion
	default:
		// Without an order, only a deletion can be told from its own replay.
		c.Replay = ledger.Version{}
	}
	c.ResourceVersion = version
}

// HasPendingList reports whether a list must come before the next watch.
func (c *Checkpoint) HasPendingList() bool { return c.PendingList != Watched }

// sawBookmark reports whether the position has moved.
// A watch cache may send a bookmark between two events of one version:
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cacher.go#L883
func (c *Checkpoint) sawBookmark(version ledger.Version) bool {
	if version.AtMost(c.ResourceVersion) || c.Unversioned() {
		return false
	}
	c.ResourceVersion, c.Replay = version, ledger.Version{}
	return true
}

func (c *Checkpoint) needsResync() bool { return c.Resync || c.Reread }

// needsList reports whether a list of any kind must come before the next watch.
func (c *Checkpoint) needsList() bool { return c.HasPendingList() || c.needsResync() }

// Forget drops the position, which means nothing for another selection, and so requires a list.
func (c *Checkpoint) Forget() {
	c.requireSaltedList()
	c.ResourceVersion, c.Replay = ledger.Version{}, ledger.Version{}
}

// listed notes that the pending list is complete, and was of the given version.
func (c *Checkpoint) listed(version ledger.Version) {
	if c.TrustNextList {
		c.TrustedLists++
	}
	*c = Checkpoint{ResourceVersion: version, Epoch: c.Epoch, TrustedLists: c.TrustedLists, Opaque: c.Opaque, MixedFormats: c.MixedFormats}
}

func (c *Checkpoint) trustNextList() {
	c.requireSaltedList()
	c.TrustNextList = true
}

// requireSaltedList requires a list whose changes may be to versions that were seen before.
func (c *Checkpoint) requireSaltedList() {
	if !c.ResourceVersion.IsZero() {
		c.Salt = c.ResourceVersion.String()
	}
	c.requireList()
}

func (c *Checkpoint) requireList() {
	if !c.HasPendingList() {
		c.PendingList = Inferred
	}
}
