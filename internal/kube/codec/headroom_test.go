package codec

import (
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestOnlyABusyDecoderHasHeadroom(t *testing.T) {
	c := codecFor[corev1.ConfigMap](t)
	body := testkit.Value(c.Encode(&corev1.ConfigMap{Data: map[string]string{"large": strings.Repeat("x", busyBytes)}}))
	heldAfter := func(decodes int, pause time.Duration, collections int) bool {
		for range decodes {
			time.Sleep(pause)
			testkit.Value(c.Decode(body, pods))
		}
		for range collections {
			runtime.GC()
		}
		return headroom.block.Value() != nil
	}
	synctest.Test(t, func(t *testing.T) {
		headroom.checked = time.Time{}
		testkit.Equal(t, heldAfter(0, 0, 2), false, "at first")
		testkit.Equal(t, heldAfter(3, time.Second, 0), false, "while bodies come slowly")
		// Under the race detector, a pool drops some of what it gets.
		held := false
		for range 20 {
			held = held || heldAfter(2, time.Millisecond, 1)
		}
		testkit.Equal(t, held, true, "while they come quickly")
		testkit.Equal(t, heldAfter(0, 0, 2), false, "two collections later")
	})
}
