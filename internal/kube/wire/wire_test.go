package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

var configMaps = metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}

func configMap(name, version string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta: configMaps,
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, UID: "u1", ResourceVersion: version,
			// Traps: the same names deeper down, and brackets inside strings.
			Labels:          map[string]string{"name": "decoy", "uid": `"}]\`},
			OwnerReferences: []metav1.OwnerReference{{Name: "owner", UID: "u0"}},
		},
		Data: map[string]string{"metadata": "żółw 🐢 " + strings.Repeat("x", 5000)},
	}
}

// encode uses apimachinery's encoders, so that the readers are held to them.
func encode(tb testing.TB, f Format, o runtime.Object) []byte {
	tb.Helper()
	if f == JSON {
		return testkit.Value(json.Marshal(o))
	}
	return testkit.Value(runtime.Encode(protobuf.NewSerializer(nil, nil), o))
}

func frame(tb testing.TB, f Format, typ string, o runtime.Object) []byte {
	tb.Helper()
	e := metav1.WatchEvent{Type: typ, Object: runtime.RawExtension{Raw: encode(tb, f, o)}}
	if f == JSON {
		return append(testkit.Value(json.Marshal(e)), '\n')
	}
	message := testkit.Value(e.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func identity(o *Object) string {
	return string(bytes.Join([][]byte{o.Namespace, o.Name, o.UID, o.ResourceVersion}, []byte(" ")))
}

func readAll(r io.Reader, f Format) (events []string, _ error) {
	reader := NewEventReader(r, f, configMaps)
	for {
		e, err := reader.Next()
		switch {
		case err != nil:
			return events, err
		case e.Status != nil:
			events = append(events, "ERROR "+string(e.Status.Reason))
		case e.InitialEnd:
			events = append(events, "END "+string(e.Object.ResourceVersion))
		default:
			events = append(events, string(e.Type)+" "+identity(&e.Object))
		}
	}
}

func formats(t *testing.T, test func(*testing.T, Format)) {
	t.Helper()
	t.Run("json", func(t *testing.T) { test(t, JSON) })
	t.Run("protobuf", func(t *testing.T) { test(t, Protobuf) })
}

func TestEventsArriveWholeHoweverTheyAreSplit(t *testing.T) {
	formats(t, func(t *testing.T, f Format) {
		t.Helper()
		end := &corev1.ConfigMap{TypeMeta: configMaps}
		end.ResourceVersion, end.Annotations = "9", map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		gone := &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Code: 410, Reason: "Expired"}
		stream := bytes.Join([][]byte{
			frame(t, f, "ADDED", configMap("a<b", "7")), frame(t, f, "BOOKMARK", end),
			frame(t, f, "DELETED", configMap("c", "10")), frame(t, f, "ERROR", gone),
		}, nil)
		want := []string{"ADDED shop a<b u1 7", "END 9", "DELETED shop c u1 10", "ERROR Expired"}
		for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			got, err := readAll(split(bytes.NewReader(stream)), f)
			if diff := cmp.Diff(want, got); diff != "" || !errors.Is(err, io.EOF) {
				t.Errorf("ended with %v; events (-want +got):\n%s", err, diff)
			}
		}
	})
}

func TestACutInsideAnEventIsNeverACleanEnd(t *testing.T) {
	formats(t, func(t *testing.T, f Format) {
		t.Helper()
		whole := bytes.TrimSuffix(frame(t, f, "ADDED", configMap("a", "7")), []byte("\n"))
		for n := 1; n < len(whole); n += 1 + n/100 {
			if got, err := readAll(bytes.NewReader(whole[:n]), f); len(got) > 0 || !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("cut after %d bytes: got %v and %v", n, got, err)
			}
		}
	})
}

func TestListsAreReadWholeOrNotAtAll(t *testing.T) {
	formats(t, func(t *testing.T, f Format) {
		t.Helper()
		list := &corev1.ConfigMapList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"},
			ListMeta: metav1.ListMeta{ResourceVersion: "100", Continue: "next"},
			Items:    []corev1.ConfigMap{*configMap("a", "90"), *configMap("b", "12")},
		}
		list.Items[0].TypeMeta, list.Items[1].TypeMeta = metav1.TypeMeta{}, metav1.TypeMeta{}
		whole := encode(t, f, list)

		var got []string
		var first []byte
		page, err := ReadList(iotest.OneByteReader(bytes.NewReader(whole)), f, configMaps, func(o *Object) error {
			if got = append(got, identity(o)); first == nil {
				first = bytes.Clone(o.Body)
			}
			return nil
		})
		if err != nil || page != (Page{list.TypeMeta, "100", "next"}) || !cmp.Equal(got, []string{"shop a u1 90", "shop b u1 12"}) {
			t.Fatalf("got %+v, %v, %v", page, got, err)
		}
		watched := testkit.Value(NewEventReader(bytes.NewReader(frame(t, f, "ADDED", configMap("a", "90"))), f, configMaps).Next())
		if !bytes.Equal(first, watched.Object.Body) {
			t.Errorf("a list item's body differs from the watch's:\n%.80q\n%.80q", first, watched.Object.Body)
		}

		// Protobuf ends with two empty fields that a list does not need.
		for n := range len(whole) - 4*int(f) {
			if _, err := ReadList(bytes.NewReader(whole[:n]), f, configMaps, func(*Object) error { return nil }); err == nil {
				t.Fatalf("a list cut after %d of %d bytes passed for complete", n, len(whole))
			}
		}
	})
}

func TestJSONMembersComeInAnyOrderAndLayout(t *testing.T) {
	const item = "{\n \"apiVersion\" : \"x/v1\", \"data\":[1,{\"metadata\":{\"name\":\"no\"}}],\n\"kind\":\"W\",\"metadata\":{\"labels\":{},\"n\\u0061me\":\"a\",\"resourceVersion\":\"x7\"} }"
	e, err := NewEventReader(strings.NewReader(`{"object":`+item+`,"extra":null,"type":"MODIFIED"}`), JSON, configMaps).Next()
	if err != nil || identity(&e.Object) != " a  x7" || bytes.Contains(e.Object.Body, []byte("\n")) {
		t.Fatalf("got %+v, %v", e, err)
	}
	page, err := ReadList(strings.NewReader(`{"items":[`+item+`],"kind":"Ws","metadata":{"continue":"","resourceVersion":"5"}}`), JSON, configMaps, func(*Object) error { return nil })
	if err != nil || page != (Page{TypeMeta: metav1.TypeMeta{Kind: "Ws"}, ResourceVersion: "5"}) {
		t.Fatalf("got %+v, %v", page, err)
	}
}

// A gateway that decodes into a map writes "items" before "kind".
func TestItemsGetTheTypeThatTheirListNamesAfterThem(t *testing.T) {
	const bare, typed = `{"metadata":{"name":"a"}}`, `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"a"}}`
	const own = `{"apiVersion":"x/v1","kind":"W","metadata":{"name":"b"}}`
	for name, c := range map[string]struct {
		list string
		want []string
		cut  bool
	}{
		"sorted":            {list: `{"apiVersion":"v1","items":[` + bare + `,` + own + `,` + bare + `],"kind":"PodList"}`, want: []string{typed, own, typed}},
		"the version last":  {list: `{"kind":"PodList","items":[` + bare + `],"apiVersion":"v1"}`, want: []string{typed}},
		"never named":       {list: `{"items":[` + bare + `]}`, want: []string{bare}},
		"cut before named":  {list: `{"items":[` + bare + `],"ki`, cut: true},
		"no reason to wait": {list: `{"items":[` + own + `],"ki`, want: []string{own}, cut: true},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			_, err := ReadList(strings.NewReader(c.list), JSON, metav1.TypeMeta{}, func(o *Object) error {
				got = append(got, string(o.Body))
				return nil
			})
			if !slices.Equal(got, c.want) || (err != nil) != c.cut {
				t.Errorf("got %s and %v, want %s", got, err, c.want)
			}
		})
	}
}

func TestNonsenseIsMalformedAndNotQuoted(t *testing.T) {
	for _, stream := range []string{
		`<html>hunter2`, `"hunter2"`, `[]`, `{}`, `{"type":"hunter2","object":{}}`, `{"type":"ADDED"}`, `{"type":"ADDED","object":"hunter2"}`,
		`{"type":"ADDED","object":{"metadata":{"name":"a"}}}`, `{"type":"ADDED","object":{"metadata":{"resourceVersion":"1"}}}`,
		`{"type":"ADDED","object":{"metadata":7}}`, `{"type":"BOOKMARK","object":7}`, `{"type":"ERROR","object":{}}`,
		`{"type":"ADDED","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","rows":[{},{"object":{"metadata":{"name":"a","resourceVersion":"1"}}}]}}`,
		`{"type":"ADDED","object":{"data":hunter2}}`, `{"type":"ADDED","object":{"a":` + strings.Repeat("[", MaxDepth),
	} {
		if got, err := readAll(strings.NewReader(stream), JSON); !errors.Is(err, ErrMalformed) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60s: got %v and %v", stream, got, err)
		}
	}
	for _, list := range []string{`{}`, `[]`, `{"kind":"Status","code":200}`, `{"items":7}`, `{"items":[7]}`, `{"items":[{}]}`} {
		if _, err := ReadList(strings.NewReader(list), JSON, configMaps, func(*Object) error { return nil }); !errors.Is(err, ErrMalformed) {
			t.Errorf("list %s: got %v", list, err)
		}
	}
}

func TestReadingAnEventAllocatesNothing(t *testing.T) {
	formats(t, func(t *testing.T, f Format) {
		t.Helper()
		reader := NewEventReader(bytes.NewReader(bytes.Repeat(frame(t, f, "MODIFIED", configMap("a", "7")), 1001)), f, configMaps)
		if n := testing.AllocsPerRun(1000, func() { testkit.Value(reader.Next()) }); n > 0 {
			t.Errorf("%v allocations an event", n)
		}
	})
}
