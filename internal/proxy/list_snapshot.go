package proxy

import (
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// askForPresent makes the list that follows a 410 from the proxy a consistent one. An informer asks
// with its last version. After a restore the server may never reach that, and otherwise the watch
// cache that has lost a change may answer.
func (l *clientList) askForPresent() {
	query := l.request.Query
	if l.listVersion == "" || query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
		return
	}
	if _, ok := l.healer.snapshots.relisting(l.scope(), l.listVersion); ok {
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
		l.request.RawQuery = query.Encode()
	}
}

func (l *clientList) readList(body io.Reader, format wire.Format) (wire.Page, error) {
	store := &l.healer.snapshots
	if l.token == "" {
		store.drop(l.snapshot)
		l.snapshot = store.create(&l.clientRequest)
	}
	var key []byte
	return wire.ReadList(body, format, l.selection.Resource.TypeMeta(), func(o *wire.Object) error {
		l.healer.noteObject(&l.clientRequest, o, false)
		l.mistyped = l.mistyped || l.healer.isMistyped(&l.clientRequest, o)
		if l.snapshot == nil || l.snapshot.memory == stream.Position {
			return nil
		}
		key = l.snapshot.ledger.KeyOf(key, o)
		entry := stream.Identify(o)
		if l.snapshot.memory == stream.Bodies {
			entry.Body = l.snapshot.ledger.CloneBody(o.Body, entry.Digest)
		}
		l.snapshot.ledger.Put(key, entry)
		l.snapshot.noteType(o)
		l.snapshot.checkpoint.Opaque = l.snapshot.checkpoint.Opaque || entry.Version.Opaque()
		if !store.fits(l.snapshot) {
			l.healer.warnMemoryFull(l.name(), l.snapshot.memory)
		}
		if l.snapshot.memory == stream.Position {
			l.snapshot = nil
		}
		return nil
	})
}

// keep stores the snapshot before the client has the list, since it may watch at once.
func (l *clientList) keep(page wire.Page) {
	l.healer.snapshots.listed(l.scope(), page.ResourceVersion)
	if page.ResourceVersion != "" { // Metrics have none, and discovery does not list each of them.
		l.healer.noteServed(&l.clientRequest)
	}
	snap := l.snapshot
	if snap == nil || snap.memory == stream.Position || page.ResourceVersion == "" {
		return
	}
	l.snapshot = nil
	if snap.typ.Kind == "" {
		snap.typ = page.ItemType()
	}
	if page.Continue != "" {
		l.healer.snapshots.put(snap, continuePrefix+page.Continue)
		return
	}
	snap.checkpoint.ResourceVersion, snap.handover = ledger.ParseVersion(page.ResourceVersion), snap.handover.Listed()
	l.healer.snapshots.put(snap, page.ResourceVersion)
}
