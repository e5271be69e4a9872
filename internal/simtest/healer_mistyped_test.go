package simtest_test

import (
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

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

// The watch leaves out the deletion, so the proxy sends the body that it remembers.
func TestAMistypedObjectIsMendedInItsInferredDeletion(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: largeMemory})
		c.inject(faults.WrongType(), faults.Watches())
		w, err := h.open(metav1.ListOptions{ResourceVersion: h.listed()})
		holds(t, err)
		defer w.Stop()
		c.put("shop/a")
		pass(time.Second)
		dropping := c.inject(faults.DropEvents(), faults.Watches())
		c.Delete(simapi.Pods, "shop/a")
		pass(time.Second)
		dropping.Lift()
		c.put("shop/a")
		for _, want := range []watch.EventType{watch.Added, watch.Deleted, watch.Added} {
			testkit.Equal(t, (<-w.ResultChan()).Type, want)
		}
	})
}

func TestAMistypedObjectIsFoundInACompressedList(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		const list = `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7"},"items":[{"metadata":{"name":"a"%s}}]}`
		config, _ := answering(c, podsPath, compressed(t, fmt.Sprintf(list, `,"labels":"none"`)))
		answer := newRawClient(t, config, steadywatch.HealOptions{}).get(podsPath, "Accept-Encoding", "gzip")
		testkit.Equal(t, answer.header.Get("Content-Encoding")+answer.body, fmt.Sprintf(list, ""))
	})
}

func TestAMistypedListIsNotUnpackedBeyondTheRoomForLists(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		item := `{"metadata":{"name":"a"},"spec":"` + strings.Repeat("x", 1<<20) + `"},`
		list := `{"kind":"PodList","apiVersion":"v1","items":[` + strings.Repeat(item, 33) + `{"metadata":{"name":"b","labels":"none"}}]}`
		config, _ := answering(c, podsPath, compressed(t, list))
		answer := newRawClient(t, config, steadywatch.HealOptions{}).get(podsPath, "Accept-Encoding", "gzip")
		testkit.Equal(t, answer.header.Get("Content-Encoding"), "gzip")
	})
}

func compressed(t tb, list string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		compressor := testkit.Value(gzip.NewWriterLevel(w, gzip.BestSpeed))
		_, err := io.WriteString(compressor, list)
		holds(t, cmp.Or(err, compressor.Close()))
	}
}
