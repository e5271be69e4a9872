package abandon

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestLongSelectorsCannotGrowTheTableOrPushRealWatchesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 100_000
		d := New(Config{After: time.Minute})
		request := func(resource string) (r Request) {
			r.Selection.Resource.Resource, r.Size = resource, size
			return r
		}
		pods := request("pods")
		attempt := d.Watching(pods)
		time.Sleep(time.Minute)
		attempt.End()
		for i := range 2 * maxTracked / size {
			d.Watching(request(fmt.Sprint("unknown", i))).End()
		}
		if len(d.watches) > maxTracked/size || d.watches[pods.key()] == nil {
			t.Errorf("%d watches are kept, and of the real one %+v", len(d.watches), d.watches[pods.key()])
		}
	})
}
