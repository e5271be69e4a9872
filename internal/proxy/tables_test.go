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
			snap.positionOnly = true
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
