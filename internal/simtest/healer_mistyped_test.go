package simtest_test

import (
	"cmp"
	"compress/gzip"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestAMistypedObjectDoesNotStopAnInformer(t *testing.T) {
	eachInformer(t, func(t tb, c *cluster, w way) {
		c.put("shop/listed")
		c.put("shop/deleted")
		c.inject(faults.WrongType())
		in := w.inform(c, steadywatch.HealOptions{MaxMemory: largeMemory})
		c.put("shop/watched")
		pass(time.Second)
		c.Gap(func() { c.put("shop/listed"); c.Delete(simapi.Pods, "shop/deleted") })
		pass(recovery)
		testkit.Equal(t, in.right(), true, "the contents are right")
		testkit.Equal(t, in.lists.Load(), 1, "lists")
	})
}

func TestAMistypedObjectIsFoundInACompressedList(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		const list = `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7"},"items":[{"metadata":{"name":"a"%s}}]}`
		config, _ := answering(c, podsPath, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "gzip")
			compressor := gzip.NewWriter(w)
			_, err := fmt.Fprintf(compressor, list, `,"labels":"none"`)
			holds(t, cmp.Or(err, compressor.Close()))
		})
		answer := newRawClient(t, config, steadywatch.HealOptions{}).get(podsPath, "Accept-Encoding", "gzip")
		testkit.Equal(t, answer.header.Get("Content-Encoding")+answer.body, fmt.Sprintf(list, ""))
	})
}
