package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAWatchThatHasCaughtUpKeepsASmallBuffer(t *testing.T) {
	var objects []string
	var arrivals []io.Reader
	for i, size := range []int{100_000, 10, 50_000, 300_000, 20_000} {
		objects = append(objects, fmt.Sprintf(`{"metadata":{"name":"a","resourceVersion":"%d"},"data":%q}`, i+1, strings.Repeat(fmt.Sprint(i), size)))
		arrivals = append(arrivals, strings.NewReader(`{"type":"ADDED","object":`+objects[i]+"}\n"))
	}
	r := NewEventReader(io.MultiReader(arrivals...), JSON, metav1.TypeMeta{}).(*jsonEvents)
	for i, object := range objects {
		if e, err := r.Next(); err != nil || !bytes.Equal(e.Object.Body, []byte(object)) {
			t.Fatalf("event %d differs, or failed: %v", i, err)
		}
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) || len(r.in.data) > quietBuffer {
		t.Errorf("got %v with a buffer of %d bytes", err, len(r.in.data))
	}
}
