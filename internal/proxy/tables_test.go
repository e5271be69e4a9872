package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLongSelectorsCannotGrowTheTablesOrPushRealWatchesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &Healer{snapshots: snapshotStore{limit: 1 << 20, room: unmeasured}}
		d, store := newAbandonDetector(h), &h.snapshots
		request := func(resource, selector string) clientRequest {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/"+resource+"?watch=1&labelSelector="+selector, nil)
			return parse(r, r.URL.Path)
		}
		pods := request("pods", "")
		store.put(store.create(&pods), "1")
		ended := d.watching(pods)
		time.Sleep(time.Minute)
		ended()

		const size = 100_000
		for i := range 2 * maxTracked / size {
			c := request(fmt.Sprint("unknown", i), strings.Repeat("a", size))
			d.watching(c)()
			snap := store.create(&c)
			store.drop(snap)
			snap.positionOnly = true
			store.put(snap, "1")
		}
		if len(d.watches) > maxTracked/size+1 || len(store.waiting) > maxPositions/size+1 {
			t.Errorf("%d watches and %d snapshots are kept", len(d.watches), len(store.waiting))
		}
		if d.watches[keyOf(&pods)] == nil || store.take(pods.scope(), "1") == nil {
			t.Error("the real watch, or its snapshot, is gone")
		}
	})
}
