package wire

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// The fuzz targets hold each reader to an oracle made of apimachinery's decoders,
// in both directions. This file has what the encodings share.

// chunks returns data in pieces of the given sizes, in a cycle. A size of
// zero, or none, gives all that there is.
type chunks struct {
	data, sizes []byte
	turn        int
}

func (c *chunks) Read(p []byte) (int, error) {
	if len(c.data) == 0 {
		return 0, io.EOF
	}
	if c.turn++; len(c.sizes) > 0 && c.sizes[c.turn%len(c.sizes)] > 0 {
		p = p[:min(len(p), int(c.sizes[c.turn%len(c.sizes)]))]
	}
	n := copy(p, c.data)
	c.data = c.data[n:]
	return n, nil
}

// reading is what a reader and its oracle must agree on.
type reading struct {
	Type                          watch.EventType
	APIVersion, Kind              string
	Namespace, Name, UID, Version string
	Body, Columns                 any // decoded JSON, or a string of protobuf
	InitialEnd                    bool
	Status                        *metav1.Status
}

func (r *reading) identify(o metav1.Object) {
	r.Namespace, r.Name, r.UID, r.Version = o.GetNamespace(), o.GetName(), string(o.GetUID()), o.GetResourceVersion()
}

func readingOf(t *testing.T, f Format, o *Object) reading {
	t.Helper()
	r := reading{
		APIVersion: string(o.APIVersion), Kind: string(o.Kind), Body: string(o.Body),
		Namespace: string(o.Namespace), Name: string(o.Name), UID: string(o.UID), Version: string(o.ResourceVersion),
	}
	if BodyFormat(o.Body) != f {
		t.Fatalf("the body would be taken for the other encoding: %q", o.Body)
	}
	if f == JSON {
		r.Body = decodedLine(t, o.Body)
	}
	if o.Columns != nil {
		r.Columns = decodedLine(t, o.Columns)
	}
	return r
}

var (
	// errUseless is an oracle's answer to what decodes, but cannot be acted on.
	// client-go hands that to its caller.
	errUseless = errors.New("no name, no version or no Status")

	// errUndecided is its answer to what only the body's own decoder can check.
	errUndecided = errors.New("the oracle cannot tell")
)

func (r *reading) usable() error {
	switch {
	case r.Type == watch.Error && r.Status != nil:
		*r = reading{Type: r.Type, Status: r.Status}
		return nil
	case r.Type == watch.Bookmark && r.Version != "":
		return nil
	case (r.Type == watch.Added || r.Type == watch.Modified) && r.Version != "" && r.Name != "", r.Type == watch.Deleted && r.Name != "":
		return nil
	}
	return errUseless
}

// expected is an oracle's answer.
type expected[V any] struct {
	want V
	err  error

	// odd says that no server writes it so, and that the reader may refuse it.
	// Each oracle says why.
	odd bool
}

// compare reports whether both have accepted, and fails if they disagree.
func (v expected[V]) compare(t *testing.T, err error, got func() V) bool {
	t.Helper()
	switch {
	case err != nil && !errors.Is(err, ErrMalformed) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF):
		t.Fatalf("an error of no known class: %v", err)
	case errors.Is(v.err, errUndecided), v.odd && errors.Is(err, ErrMalformed):
	case (err == nil) != (v.err == nil), errors.Is(err, io.EOF) != errors.Is(v.err, io.EOF):
		t.Fatalf("the reader says %v, and the oracle %v", err, v.err)
	case err == nil:
		if got := got(); !reflect.DeepEqual(v.want, got) {
			t.Fatalf("(-oracle +reader):\n%s", cmp.Diff(v.want, got))
		}
		return true
	}
	return false
}

func compareEvents(t *testing.T, f Format, stream, sizes []byte, oracle func() expected[reading]) {
	t.Helper()
	reader := NewEventReader(&chunks{data: stream, sizes: sizes}, f, configMaps)
	for more := true; more; {
		e, err := reader.Next()
		more = oracle().compare(t, err, func() reading {
			var r reading
			if e.Status == nil {
				r = readingOf(t, f, &e.Object)
			}
			r.Type, r.InitialEnd, r.Status = e.Type, e.InitialEnd, e.Status
			return r
		})
	}
}

type listing struct {
	Page  Page
	Items []reading
}

func compareLists(t *testing.T, f Format, list, sizes []byte, oracle expected[listing]) {
	t.Helper()
	read := func(typ metav1.TypeMeta) (page Page, items []Object, err error) {
		page, err = ReadList(&chunks{data: list, sizes: sizes}, f, typ, func(o *Object) error {
			// An item's type and columns depend on what came before it.
			items = append(items, Object{
				Body: bytes.Clone(o.Body), Namespace: bytes.Clone(o.Namespace), Name: bytes.Clone(o.Name),
				UID: bytes.Clone(o.UID), ResourceVersion: bytes.Clone(o.ResourceVersion),
			})
			return nil
		})
		return page, items, err
	}
	page, items, err := read(configMaps)

	// With no type given, items may wait for the list's. Only their bodies may differ.
	_, untyped, untypedErr := read(metav1.TypeMeta{})
	sameObject := func(a, b Object) bool {
		a.Body, b.Body = nil, nil
		return reflect.DeepEqual(a, b)
	}
	if (err == nil) != (untypedErr == nil) || err == nil && !slices.EqualFunc(items, untyped, sameObject) {
		t.Fatalf("with a type: %+v and %v; without: %+v and %v", items, err, untyped, untypedErr)
	}

	oracle.err = unexpected(oracle.err) // A list has no clean end but its own.
	oracle.compare(t, err, func() listing {
		got := listing{Page: page}
		for _, item := range items {
			got.Items = append(got.Items, readingOf(t, f, &item))
		}
		return got
	})
}

// addSeeds gives each seed whole, and byte by byte, in the order of their names.
func addSeeds(f *testing.F, seeds map[string]string) {
	f.Helper()
	for _, name := range slices.Sorted(maps.Keys(seeds)) {
		f.Add([]byte(seeds[name]), []byte{})
		f.Add([]byte(seeds[name]), []byte{1})
	}
}

func FuzzStatus(f *testing.F) {
	gone := &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Code: 410, Reason: "Expired",
		Details: &metav1.StatusDetails{RetryAfterSeconds: 1, Causes: []metav1.StatusCause{{Type: "T"}}},
	}
	f.Add(encode(f, JSON, gone))
	f.Add(encode(f, Protobuf, gone))
	f.Add([]byte(`{"kind":"Status","code":410,"code":null}`))
	f.Add([]byte(`{"Kind":"Status","CODE":410}`))
	f.Add([]byte(magic + field(1, field(2, "Status")) + field(1, field(1, "v1")) + field(2, field(3, "why"))))
	f.Fuzz(func(t *testing.T, body []byte) {
		want := expected[*metav1.Status]{want: oracleJSONStatus(body)}
		if bytes.HasPrefix(body, []byte(magic)) {
			want.want, want.odd = oracleProtoStatus(body), oddProto(body, wrapperShape(nil))
		}
		if want.want == nil {
			want.err = errUseless
		}
		var err error
		got, ok := DecodeStatus(body)
		if !ok {
			err = ErrMalformed
		}
		want.compare(t, err, func() *metav1.Status { return got })
	})
}
