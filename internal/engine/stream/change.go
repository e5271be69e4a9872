package stream

import (
	"bytes"
	"context"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Consumer takes what a stream finds. Each method returns when it is done with
// its argument, and an error ends the stream.
type Consumer interface {
	// Deliver takes a change, which the ledger already reflects.
	Deliver(context.Context, *Change) error

	// Resync takes an object that has not changed, but whose entry has: its body
	// is encoded in another way, or [Checkpoint.Resync] asks for it. It has no
	// body if the server no longer has that version.
	Resync(context.Context, *Change) error

	// Advance takes a checkpoint that moved without a change.
	Advance(context.Context, Checkpoint) error

	// Synced is told that the stream has caught up, by a list or by resuming.
	Synced(ctx context.Context, r api.Resource, c Checkpoint, listed bool) error
}

// Change is one object's change. It is valid only until the consumer returns.
type Change struct {
	Type     watch.EventType
	Origin   Origin
	Resource api.Resource
	Key      []byte

	// Object has no Body on an inferred deletion, unless bodies are kept.
	Object wire.Object

	// Entry is the object's new ledger entry, with the FilterState that it had before. Without
	// [Config.KeepBodies] it has its earlier Body too, which is then the consumer's to replace.
	Entry ledger.Entry

	// Old is the previous body, if bodies are kept.
	Old []byte

	// Salt belongs in the change's ID.
	Salt string

	// Checkpoint holds once the change is acknowledged.
	Checkpoint Checkpoint
}

// entryOf identifies an object, and leaves its key in s.key.
func (s *Stream) entryOf(o *wire.Object) (ledger.Entry, error) {
	s.key = s.ledger.KeyOf(s.key, o)
	if bytes.IndexByte(o.Namespace, '/') >= 0 {
		return ledger.Entry{}, api.Errorf(api.Malformed, "the object %s has an impossible namespace", wire.Shorten(s.key))
	}
	if k := string(o.Kind); k != "" && s.resource.Kind != "" && k != s.resource.Kind && k != "PartialObjectMetadata" {
		return ledger.Entry{}, api.Errorf(api.NotFound, "the server sent a %.100s, not a %s", o.Kind, s.resource.Kind)
	}
	e := Identify(o)
	c := &s.checkpoint
	if c.Opaque = c.Opaque || e.Version.Opaque() || c.ResourceVersion.Opaque() && !c.Unversioned(); c.Opaque && e.Version.Ordered() {
		e.Digest = digest(o, true)
	}
	return e, nil
}

// Identify returns an object's ledger entry, without its body.
func Identify(o *wire.Object) ledger.Entry {
	e := ledger.Entry{UID: ledger.ParseUID(o.UID), Version: ledger.ParseVersion(o.ResourceVersion)}
	e.Digest = digest(o, e.Version.Opaque())
	return e
}

// digest returns a checksum of the body, or of its content without the version.
func digest(o *wire.Object, contentOnly bool) uint32 {
	if o.Columns != nil {
		return 0 // A row changes with the object's age.
	}
	body := o.Body
	if contentOnly {
		body = wire.Content(body)
	}
	return uint32(xxhash.Sum64(body))<<1 | uint32(wire.BodyFormat(o.Body))
}

// sameContent reports whether two versions of an object, not both numbers, mean the same state.
// A gateway may give a version one format in a list, and another in a watch:
// https://github.com/karmada-io/karmada/issues/3377
func (s *Stream) sameContent(a, b ledger.Entry) bool {
	if media := s.config.Media[0]; (media == api.Metadata || media == api.MetadataJSON) && !s.mayMixFormats(a, b) {
		return false // The version may be all that shows a change to the rest of the object.
	}
	return a.Digest == b.Digest && a.Digest != 0 && !orderedPair(a.Version, b.Version)
}

// mayMixFormats reports whether there is a sign that two versions may differ in format.
func (s *Stream) mayMixFormats(a, b ledger.Entry) bool {
	return s.checkpoint.MixedFormats || a.Version.Opaque() != b.Version.Opaque()
}

// contentDiffers reports whether two digests prove that the content differs. The
// lowest bit of each is its encoding.
func contentDiffers(a, b uint32) bool { return a != b && a&1 == b&1 }

// prepare fills in s.change for the object whose key is in s.key.
func (s *Stream) prepare(typ watch.EventType, origin Origin, o *wire.Object, e, previous ledger.Entry) *Change {
	e.FilterState, e.Body = previous.FilterState, previous.Body
	delete(s.unread, string(s.key))
	if s.config.KeepBodies && typ != watch.Deleted {
		e.Body = s.ledger.CloneBody(o.Body, e.Digest)
	}
	s.change = Change{
		Type: typ, Origin: origin, Resource: s.resource, Key: s.key,
		Object: *o, Entry: e, Old: previous.Body, Checkpoint: s.checkpoint,
	}
	if origin != Watched {
		s.change.Salt = s.checkpoint.Salt
	}
	return &s.change
}

// deliver enters a change in the ledger first, so that the consumer finds it
// there. A consumer that does not take it ends the stream, and the ledger is not used again.
func (s *Stream) deliver(ctx context.Context, c *Change) error {
	if c.Type == watch.Deleted {
		s.ledger.Delete(c.Key)
	} else {
		s.ledger.Put(c.Key, c.Entry)
	}
	defer s.report.pauseSilenceTimer()()
	s.limitMemory(s.client.Hooks.Stored(c))
	return s.giveConsumer(ctx, c)
}

// giveConsumer does not keep the object afterwards, which would keep the reader's buffer too.
func (s *Stream) giveConsumer(ctx context.Context, c *Change) error {
	err := s.consumer.Deliver(ctx, c)
	c.Object, c.Old = wire.Object{}, nil
	return err
}

// ObjectOf returns what a ledger knows of an object.
func ObjectOf(key []byte, e ledger.Entry) wire.Object {
	namespace, name := ledger.SplitKey(key)
	return wire.Object{Body: e.Body, Namespace: namespace, Name: name, UID: e.UID.Append(nil), ResourceVersion: []byte(e.Version.String())}
}

// inferDeleted delivers the deletion of the object whose key is in s.key.
func (s *Stream) inferDeleted(ctx context.Context, last ledger.Entry) error {
	o := ObjectOf(s.key, last)
	if body, ok := s.unread[string(s.key)]; ok {
		o.Body = body
	}
	if s.opened != nil {
		s.opened.unlisted[last.UID] = true
	}
	c := s.prepare(watch.Deleted, Inferred, &o, last, last)
	if trusted := s.checkpoint.TrustedLists; trusted > 0 {
		c.Salt += "/" + strconv.FormatUint(trusted, 10)
	}
	return s.deliver(ctx, c)
}

// inferDeletions infers the deletion of each of the keys.
func (s *Stream) inferDeletions(ctx context.Context, keys [][]byte) error {
	for _, key := range keys {
		s.checkpoint.requireList()
		s.key = append(s.key[:0], key...)
		last, _ := s.ledger.Get(key)
		if err := s.inferDeleted(ctx, last); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) advance(ctx context.Context) error {
	s.report.moved(&s.checkpoint)
	return s.consumer.Advance(ctx, s.checkpoint)
}

func (s *Stream) synced(ctx context.Context, listed bool, asOf time.Time) error {
	s.auditor.synced = true
	s.ahead.setSynced(s.report, listed)
	s.report.synced(asOf)
	s.passed(asOf)
	silent, _ := s.report.silence()
	defer s.report.addSilence(silent) // Unlike an event, an audit is no proof that the watch is served.
	defer s.report.pauseSilenceTimer()()
	return s.consumer.Synced(ctx, s.resource, s.checkpoint, listed)
}
