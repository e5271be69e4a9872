package stream

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Unread holds the keys of the Secrets that are known only from saved state, each
// with its body without the values, or nil. Their entries have no body, and their
// digest is the [Digest] of one without the values, or zero.
type Unread map[string][]byte

// Digest returns the checksum of a body without its version.
func Digest(body []byte) uint32 { return digest(&wire.Object{Body: body}, true) }

func (u Unread) has(key []byte) bool {
	_, ok := u[string(key)]
	return ok
}

// isAltered reports whether the object whose key is in s.key has other content at
// the same version. Of an unread Secret, the times in managedFields tell that.
func (s *Stream) isAltered(object *wire.Object, entry, previous ledger.Entry) bool {
	switch {
	case s.checkpoint.Resync:
		return false
	case s.unread.has(s.key):
		return previous.Digest != 0 && contentDiffers(previous.Digest, Digest(secret.Omit(object.Body)))
	}
	return contentDiffers(previous.Digest, entry.Digest)
}

// onlyFormatDiffers reports whether the listed object whose key is in s.key has the same
// content at another version. An unread Secret's values cannot be compared, so it
// also takes a list of the position, or a watch that would have brought a change.
func (s *Stream) onlyFormatDiffers(l *listing, object *wire.Object, entry, previous ledger.Entry) bool {
	noGap := l.pager.at == s.checkpoint.ResourceVersion && !l.pager.at.IsZero() || s.machine.watched && l.resume != nil
	if s.unread.has(s.key) && s.mayMixFormats(previous, entry) && noGap {
		entry.Digest = Digest(secret.Omit(object.Body))
	}
	return s.sameContent(previous, entry)
}

func (s *Stream) resync(ctx context.Context, object *wire.Object, entry, previous ledger.Entry) error {
	return s.resyncChange(ctx, s.prepare(watch.Modified, Inferred, object, entry, previous))
}

func (s *Stream) resyncChange(ctx context.Context, c *Change) error {
	if s.checkpoint.FilterStale {
		c.Entry.FilterState = 0
	}
	s.ledger.Put(c.Key, c.Entry)
	defer s.report.pauseSilenceTimer()()
	return s.consumer.Resync(ctx, c)
}

// resyncAll shows the consumer the objects as they were at the position, so that
// the watch can then bring all that has changed since.
//
// etcd compacts its history long before the watch cache of a quiet resource does. Then
// the present gives the objects that have not changed, and the watch is still tried.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/watch_cache.go#L359
func (s *Stream) resyncAll(ctx context.Context, l *listing, o *listOutcome) error {
	each := func(object *wire.Object) error { return s.resyncItem(ctx, l, object) }
	if l.pager.at = s.checkpoint.ResourceVersion; l.pager.token == "" {
		s.ledger.BeginPass()
	}
	_, err := s.readPages(ctx, l, o, each)
	if err == nil && !s.checkpoint.Replay.IsZero() && len(s.ledger.Unvisited()) > 0 {
		l.pager.at = s.checkpoint.Replay // Their events at the position are still to come.
		_, err = s.readPages(ctx, l, o, each)
	}
	if cause := api.CauseOf(err); cause == api.Expired || cause == api.Behind || refusesList(err) {
		l.pager.restart()
		_, err = s.readList(ctx, l, o, each)
	}
	if s.checkpoint.HasPendingList() {
		l.pager.restart()
	}
	if err == nil && s.checkpoint.Resync {
		err = s.resyncMissing(ctx)
	}
	if err != nil {
		return err
	}
	s.checkpoint.Resync, s.checkpoint.FilterStale, s.checkpoint.Reread = false, false, false
	o.resynced = true
	return s.advance(ctx)
}

func (s *Stream) resyncItem(ctx context.Context, l *listing, object *wire.Object) error {
	entry, err := s.entryOf(object)
	if err != nil {
		return err
	}
	s.report.proved(false)
	switch previous, _ := s.ledger.Get(s.key); {
	case previous.UID != entry.UID, previous.Version != entry.Version && !s.onlyFormatDiffers(l, object, entry, previous):
		return nil
	case s.isAltered(object, entry, previous):
		s.checkpoint.requireList() // Only an ordinary list can tell if the server was restored.
		return errInterrupted
	default:
		s.ledger.Visit(s.key)
		return s.resync(ctx, object, entry, previous)
	}
}

// resyncMissing takes the objects that the server no longer has as they were, so
// that no outdated FilterState or body stays saved.
func (s *Stream) resyncMissing(ctx context.Context) error {
	for _, key := range s.ledger.Unvisited() {
		entry, _ := s.ledger.Get(key)
		s.change = Change{Type: watch.Modified, Origin: Inferred, Resource: s.resource, Key: key, Entry: entry, Checkpoint: s.checkpoint}
		if err := s.resyncChange(ctx, &s.change); err != nil {
			return err
		}
	}
	return nil
}
