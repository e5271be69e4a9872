package state

import (
	"bytes"
	"context"
	"strings"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
)

const (
	// withoutValues ends the form of a stream of Secrets. A release that saved
	// their values sees another form, and so reads the bodies again.
	withoutValues = " without values"

	// wipedKey notes that the store has no old copies of such a release's records.
	wipedKey = "wiped"
)

var secrets = ID{Resource: secret.Resource}

// secretEntry returns what is saved of a Secret with the given body, which may be
// nil. A hash would let a guess be tested, so none covers a value.
func secretEntry(e ledger.Entry, body []byte) ledger.Entry {
	omitted := secret.Omit(body)
	if e.Digest = 0; omitted != nil {
		e.Digest = stream.Digest(omitted)
	}
	if bytes.Equal(e.Body, body) {
		e.Body = omitted
	} else { // Less of it is kept, or nothing.
		e.Body = secret.Omit(e.Body)
	}
	if e.FilterState > 1 { // It is OnChange's, and not When's.
		e.FilterState = 0
	}
	return e
}

// needsValues reports whether a stream of Secrets needs more than is saved.
func (s Settings) needsValues() bool { return s.Bodies || strings.HasPrefix(s.Filter, OnChange) }

// mayHoldSecretValues reports whether a release that saved them has followed
// Secrets. Even if it has left no object, the store may have old copies.
func (b *Saved) mayHoldSecretValues() bool {
	followed := b.notes[selectorPrefix+secret.Resource.String()]
	for id, s := range b.Streams() {
		if id.Resource == secret.Resource {
			if followed = true; !strings.HasSuffix(s.Settings.Form, withoutValues) {
				return true
			}
		}
	}
	return followed && !b.notes[wipedKey]
}

// DropSecretValues removes the Secrets' values that an earlier release
// saved, also in streams that are no longer followed. No stream may be open.
//
// save must commit b. After a crash it all begins again, since only the
// last commit notes that it is done.
func (b *Saved) DropSecretValues(ctx context.Context, save func(context.Context) error) error {
	if !b.mayHoldSecretValues() {
		return nil
	}
	err := b.rewrite(ctx, secrets.objects(), func(_ string, e *ledger.Entry) bool {
		*e = secretEntry(*e, e.Body)
		return true
	}, func() {
		b.journal.put(wipedKey, nil)
		delete(b.notes, wipedKey)
		b.editStreams(func(id ID, s *Stream) {
			if id.Resource == secret.Resource {
				s.Settings.Form = strings.TrimSuffix(s.Settings.Form, withoutValues) + withoutValues
			}
		})
	})
	if err != nil {
		return err
	}
	return b.wipe(ctx, save, func() { b.note(wipedKey) })
}
