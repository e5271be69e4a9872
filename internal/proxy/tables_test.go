package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestLongSelectorsCannotGrowTheStoreOrPushRealSnapshotsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &snapshotStore{limit: 1 << 20, room: unmeasured}
		request := func(resource, selector string) clientRequest {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/"+resource+"?watch=1&labelSelector="+selector, nil)
			return parse(r, r.URL.Path)
		}
		pods := request("pods", "")
		store.put(store.create(&pods), "1")
		time.Sleep(time.Minute)

		const size = 100_000
		for i := range 2 * maxPositions / size {
			c := request(fmt.Sprint("unknown", i), strings.Repeat("a", size))
			snap := store.create(&c)
			store.drop(snap)
			snap.memory = stream.Position
			store.put(snap, "1")
		}
		if len(store.waiting) > maxPositions/size+1 {
			t.Errorf("%d snapshots are kept", len(store.waiting))
		}
		if store.take(pods.scope(), "1") == nil {
			t.Error("the real snapshot is gone")
		}
	})
}

// listOf returns the snapshot of a list of so many objects.
func listOf(t *testing.T, store *snapshotStore, selector string, objects int) *snapshot {
	t.Helper()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/pods?labelSelector="+selector, nil)
	snap := store.create(new(parse(r, r.URL.Path)))
	for i := range objects {
		snap.ledger.Put(fmt.Append(nil, "shop/", i), ledger.Entry{Version: ledger.Numbered(1)})
	}
	store.fits(snap)
	return snap
}

func TestALedgerIsFreedSoonAfterItsClientHasGone(t *testing.T) {
	store := &snapshotStore{room: unmeasured}
	snap := listOf(t, store, "", 1000)
	store.put(snap, "1")
	store.expire(time.Now().Add(time.Minute))
	testkit.Equal(t, snap.ledger.Len(), 1000, "objects after a minute")
	store.expire(time.Now().Add(2 * time.Minute))
	testkit.Equal(t, snap.ledger.Len(), 0, "objects after two")
	testkit.Equal(t, store.used(), 0, "bytes")
	testkit.Equal(t, store.take(snap.scope, "1").memory, stream.Position, "what is left")
}

func TestListsThatNobodyWatchesAreBounded(t *testing.T) {
	store := &snapshotStore{room: unmeasured}
	for i := range 40 {
		store.put(listOf(t, store, fmt.Sprint("n", i), 10_000), "1")
	}
	if used := store.used(); used > maxIdentities || used < maxIdentities/2 {
		t.Errorf("they take %d bytes", used)
	}
}

func TestLedgersWithoutBodiesStayWithinTheRoom(t *testing.T) {
	store := &snapshotStore{room: 150_000}
	waiting := listOf(t, store, "waiting", 1000)
	store.put(waiting, "1")
	testkit.Equal(t, listOf(t, store, "first", 1000).memory, stream.Identities, "the first in use")
	testkit.Equal(t, store.take(waiting.scope, "1") == nil, true, "the one that waited is gone")
	testkit.Equal(t, listOf(t, store, "second", 1000).memory, stream.Position, "the second in use")
	if free, _ := store.Free(); free < 0 {
		t.Errorf("%d bytes are free", free)
	}
}
