package wire

import (
	"encoding/binary"
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// WatchContentType returns the Content-Type of a watch.
func WatchContentType(f Format) string {
	if f == Protobuf {
		return runtime.ContentTypeProtobuf + ";stream=watch"
	}
	return runtime.ContentTypeJSON
}

// AppendEvent appends one frame of a watch, in the encoding of the body. JSON
// bodies name their own type.
func AppendEvent(b []byte, event watch.EventType, typ metav1.TypeMeta, body []byte) []byte {
	if BodyFormat(body) == JSON {
		return append(append(openEvent(b, event), body...), "}\n"...)
	}

	field := func(n int) int { return 1 + protowire.SizeBytes(n) }
	typeSize := field(len(typ.APIVersion)) + field(len(typ.Kind))
	wrapped := len(magic) + field(typeSize) + field(len(body))
	b = binary.BigEndian.AppendUint32(b, uint32(field(len(event))+field(field(wrapped))))
	b = append(openField(b, eventTypeField, len(event)), event...)
	b = openField(b, eventObjectField, field(wrapped))
	b = append(openField(b, extensionRaw, wrapped), magic...)
	b = openField(b, wrapperType, typeSize)
	b = append(openField(b, typeVersion, len(typ.APIVersion)), typ.APIVersion...)
	b = append(openField(b, typeKind, len(typ.Kind)), typ.Kind...)
	return append(openField(b, wrapperRaw, len(body)), body...)
}

func openEvent(b []byte, event watch.EventType) []byte {
	return append(append(append(b, `{"type":"`...), event...), `","object":`...)
}

func openField(b []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
}

// AppendRow appends a frame with a Table of one row. columns may be nil.
func AppendRow(b []byte, event watch.EventType, typ metav1.TypeMeta, version string, columns, row []byte) []byte {
	if columns == nil {
		columns = []byte("null")
	}
	b = append(openObject(openEvent(b, event), typ, version), `},"columnDefinitions":`...)
	b = append(append(append(b, columns...), `,"rows":[`...), row...)
	return append(b, "]}}\n"...)
}

// openObject leaves the object and its metadata open.
func openObject(b []byte, typ metav1.TypeMeta, version string) []byte {
	b = appendMember(append(b, '{'), `"kind":`, typ.Kind)
	b = appendMember(b, `"apiVersion":`, typ.APIVersion)
	b, _ = jsontext.AppendQuote(append(b, `"metadata":{"resourceVersion":`...), version) // Invalid UTF-8 is replaced.
	return b
}

// AppendBookmark appends a bookmark, which may be the end of a streaming list.
func AppendBookmark(b []byte, f Format, typ metav1.TypeMeta, version string, initialEnd bool) []byte {
	if f == Protobuf {
		object := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
		if initialEnd {
			object.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		}
		body, _ := object.Marshal() // Generated code that cannot fail.
		return AppendEvent(b, watch.Bookmark, typ, body)
	}
	b = openObject(openEvent(b, watch.Bookmark), typ, version)
	if initialEnd {
		b = append(b, `,"annotations":{"`+metav1.InitialEventsAnnotationKey+`":"true"}`...)
	}
	return append(b, "}}}\n"...)
}

// AppendError appends an ERROR event.
func AppendError(b []byte, f Format, status metav1.Status) []byte {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	var body []byte
	if f == Protobuf {
		body, _ = status.Marshal() // Generated code that cannot fail.
	} else {
		body, _ = json.Marshal(&status) // It holds only strings and numbers.
	}
	return AppendEvent(b, watch.Error, status.TypeMeta, body)
}
