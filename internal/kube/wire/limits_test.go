package wire

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// drain reads a list or a watch until it fails, and returns the buffer's size.
func drain(r io.Reader, f Format, list bool) (held int, err error) {
	skip := func(*Object) error { return nil }
	j, l, p := newJSONReader(r, configMaps), &protoList{in: buffer{r: r}}, &protoEvents{in: buffer{r: r}}
	switch {
	case f == JSON && list:
		_, err = j.readList(skip)
	case f == JSON:
		_, err = (&jsonEvents{jsonReader: j}).Next()
	case list:
		_, err = l.read(skip)
	default:
		_, err = p.Next()
	}
	return len(j.in.data) + len(l.in.data) + len(p.in.data), err
}

func TestPastALimitTheRefusalIsQuickAndMemoryIsBounded(t *testing.T) {
	const gigabyte, terabyte = "\x80\x80\x80\x80\x04", "\x80\x80\x80\x80\x80\x20"
	const atOnce = 64 << 10
	filler := field(9, strings.Repeat("x", 1000))
	for name, c := range map[string]struct {
		format       Format
		list         bool
		start, again string
		want         error
		read, held   int
	}{
		"an endless string":     {JSON, false, `{"object":{"a":"`, "x", ErrTooLarge, MaxFrame, MaxFrame},
		"an endless item":       {JSON, true, `{"items":[{"metadata":{"name":"a"}},{"`, "x", ErrTooLarge, MaxFrame + atOnce, MaxFrame},
		"a deep event":          {JSON, false, `{"object":{"a":`, `[`, errTooDeep, atOnce, atOnce},
		"a deep item":           {JSON, true, `{"items":[`, `{"a":`, errTooDeep, 4 * atOnce, 4 * atOnce},
		"a frame of gigabytes":  {Protobuf, false, "\xff\xff\xff\xff", "x", ErrTooLarge, atOnce, atOnce},
		"a false length":        {Protobuf, false, "\x04\x00\x00\x00", "", io.ErrUnexpectedEOF, atOnce, atOnce},
		"an item of a gigabyte": {Protobuf, true, magic + protoListType + "\x12" + terabyte + "\x12" + gigabyte, "x", ErrTooLarge, atOnce, atOnce},
		"a type of a gigabyte":  {Protobuf, true, magic + "\x0a" + gigabyte, "x", ErrTooLarge, atOnce, atOnce},
		"an endless wrapper":    {Protobuf, true, magic, filler, ErrTooLarge, MaxFrame + 2*busyBuffer, busyBuffer},
		"a list with no items":  {Protobuf, true, magic + protoListType + "\x12" + terabyte, filler, ErrTooLarge, MaxFrame + 2*busyBuffer, busyBuffer},
	} {
		t.Run(name, func(t *testing.T) {
			rest := &io.LimitedReader{R: &loop{data: bytes.Repeat([]byte(c.again), 4096)}, N: int64(4 * MaxFrame * min(len(c.again), 1))}
			offered := rest.N
			held, err := drain(io.MultiReader(strings.NewReader(c.start), rest), c.format, c.list)
			if read := int(offered - rest.N); !errors.Is(err, c.want) || read > c.read || held > c.held {
				t.Errorf("got %v after %d bytes, with a buffer of %d", err, read, held)
			}
		})
	}
}

func TestItemsDoNotWaitForTheirTypeWithoutEnd(t *testing.T) {
	item := `{"metadata":{"name":"a"},"data":"` + strings.Repeat("x", 1<<20) + `"},`
	rest := &io.LimitedReader{R: &loop{data: []byte(item)}, N: MaxFrame + 4<<20}
	first := errors.New("the first item")
	_, err := ReadList(io.MultiReader(strings.NewReader(`{"items":[`), rest), JSON, metav1.TypeMeta{}, func(*Object) error { return first })
	if !errors.Is(err, first) {
		t.Errorf("got %v, with %d bytes left", err, rest.N)
	}
}

func TestAnObjectAtTheDepthLimitIsRead(t *testing.T) {
	for depth, want := range map[int]error{MaxDepth: nil, MaxDepth + 1: errTooDeep} {
		object := `{"metadata":{"name":"a","resourceVersion":"1"},` + "\n" + `"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
		e, err := NewEventReader(strings.NewReader(added(object)), JSON, configMaps).Next()
		if !errors.Is(err, want) || err == nil && bytes.Contains(e.Object.Body, []byte("\n")) {
			t.Errorf("an event of depth %d: got %v, or more than one line", depth, err)
		}
		if _, err := drain(strings.NewReader(`{"items":[`+object+`]}`), JSON, true); !errors.Is(err, want) {
			t.Errorf("an item of depth %d: got %v", depth, err)
		}
	}
}
