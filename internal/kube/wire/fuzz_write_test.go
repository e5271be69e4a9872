package wire

import (
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// FuzzWriters has apimachinery read what the proxy would write.
func FuzzWriters(f *testing.F) {
	f.Add("v1", "K", "a", "1", "why", true)
	f.Add("", "\"\xff", "<\n\u2028", "\\\x00", string(make([]byte, 200)), false)
	f.Fuzz(func(t *testing.T, apiVersion, kind, name, version, message string, end bool) {
		if name == "" || version == "" || kind == "Table" {
			return
		}
		typ := metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
		object := metav1.PartialObjectMetadata{TypeMeta: typ, ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}
		for _, format := range []Format{JSON, Protobuf} {
			body, text := testkit.Value(object.Marshal()), func(s string) string { return s }
			if format == JSON {
				object := object
				object.TypeMeta = configMaps
				body, text = testkit.Value(json.Marshal(object)), func(s string) string { return string([]rune(s)) }
			}
			stream := AppendEvent(nil, watch.Deleted, typ, body)
			stream = AppendBookmark(stream, format, typ, version, end)
			stream = AppendError(stream, format, metav1.Status{Code: 410, Message: message})
			want := []reading{
				{Type: watch.Deleted, APIVersion: apiVersion, Kind: kind, Name: text(name), Version: text(version), Body: string(body)},
				{Type: watch.Bookmark, APIVersion: text(apiVersion), Kind: text(kind), Version: text(version), InitialEnd: end},
				{Type: watch.Error, Status: &metav1.Status{Code: 410, Message: text(message)}},
			}
			next := protoOracle(stream)
			if format == JSON {
				want[0].APIVersion, want[0].Kind, want[0].Body = configMaps.APIVersion, configMaps.Kind, decodedLine(t, body)
				want[2].Status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

				table, row, columns := metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "Table"}, []byte(`{"object":`+string(body)+`}`), testkit.Value(json.Marshal([]string{message}))
				stream = AppendRow(AppendRow(stream, watch.Added, table, version, columns, row), watch.Added, table, version, nil, row)
				wantRow := reading{
					Type: watch.Added, APIVersion: table.APIVersion, Kind: table.Kind, Name: text(name), Version: text(version),
					Body: decodedLine(t, row), Columns: decodedLine(t, columns),
				}
				want, next = append(want, wantRow, wantRow), newJSONOracle(stream).next
			}
			for _, want := range want {
				got := next()
				if want.Type == watch.Bookmark {
					got.want.Body = nil
				}
				if got.err != nil || got.odd || !reflect.DeepEqual(want, got.want) {
					t.Fatalf("%v (-want +got):\n%s", got.err, cmp.Diff(want, got.want))
				}
			}
			if err := next().err; !errors.Is(err, io.EOF) {
				t.Fatalf("after the last event: %v", err)
			}
		}
	})
}
