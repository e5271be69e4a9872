package frame

import (
	"bufio"
	"bytes"
	"strings"
	"testing"
	"testing/iotest"
)

func TestListHeaderSkipsTheItemsOfCustomResources(t *testing.T) {
	const list = `{"apiVersion":"example.com/v1","items":[{"kind":"Widget","metadata":{"resourceVersion":"90"}},"kind"],` +
		`"kind":"WidgetList","metadata":{"continue":"","resourceVersion":"100"}}`
	got, err := JSON{}.ListHeader(iotest.OneByteReader(strings.NewReader(list)))
	if want := (Header{"example.com/v1", "WidgetList", "100"}); got != want || err != nil {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestReadEventTakesAnIndentedEventWhole(t *testing.T) {
	const event = "{\n  \"type\": \"ADDED\",\n  \"object\": {\n    \"metadata\": {\"resourceVersion\": \"7\"}\n  }\n}\n"
	got, err := JSON{}.ReadEvent(bufio.NewReader(strings.NewReader(event + event)))
	if string(got.Wire) != event || got.ResourceVersion != "7" || err != nil {
		t.Errorf("got %q at version %q, %v", got.Wire, got.ResourceVersion, err)
	}
}

// Whatever a server sends, the proxy must pass on the same bytes, and not panic.
func FuzzFramesKeepEveryByte(f *testing.F) {
	codecs := []Codec{JSON{}, Protobuf{}}
	for _, c := range codecs {
		bookmark := c.Bookmark(Header{"v1", "Pod", "7"})
		f.Add(bytes.Join([][]byte{bookmark.Wire, c.Garbage().Wire, bookmark.Wire[:9]}, nil))
		f.Add(bookmark.Object)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		for _, c := range codecs {
			var passed []byte
			for r := bufio.NewReader(bytes.NewReader(stream)); ; {
				e, err := c.ReadEvent(r)
				c.Mistype(e)
				if passed = append(passed, e.Wire...); err != nil {
					break
				}
			}
			if !bytes.Equal(passed, stream) {
				t.Errorf("%T passed %q", c, passed)
			}
			_, _ = c.ListHeader(bytes.NewReader(stream))
			c.MistypeList(stream)
		}
	})
}
