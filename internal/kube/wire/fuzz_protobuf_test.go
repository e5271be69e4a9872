package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
)

var noTypes = runtime.NewScheme()

// field encodes a length-delimited field.
func field(number protowire.Number, content ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(content, "")))
}

type protoField struct {
	number  protowire.Number
	whole   []byte
	content []byte // if it is length-delimited
}

// fieldsOf refuses two things that apimachinery's generated code takes, as the
// reader does. One is a group, which no Kubernetes type has, and by which a body
// could begin with a brace. The other is a varint or a field number that
// overflows, which that code silently cuts short.
func fieldsOf(message []byte) (all []protoField, ok bool) {
	for len(message) > 0 {
		number, typ, n := protowire.ConsumeField(message)
		if n < 0 || typ == protowire.StartGroupType {
			return nil, false
		}
		f := protoField{number: number, whole: message[:n]}
		if _, _, tag := protowire.ConsumeTag(message); typ == protowire.BytesType {
			f.content, _ = protowire.ConsumeBytes(message[tag:])
		}
		all, message = append(all, f), message[n:]
	}
	return all, true
}

// A shape says which fields of a message are messages that the reader enters.
// Field zero marks one that follows the magic.
type shape map[protowire.Number]shape

var objectShape = shape{1: {}}

func wrapperShape(raw shape) shape { return shape{0: {}, 1: {}, 2: raw} }

func oddProto(message []byte, s shape) bool {
	if s[0] != nil {
		message = bytes.TrimPrefix(message, []byte(magic))
	}
	all, ok := fieldsOf(message)
	return !ok || slices.ContainsFunc(all, func(f protoField) bool { return s[f.number] != nil && oddProto(f.content, s[f.number]) })
}

func oracleUnwrap(data []byte) (*runtime.Unknown, error) {
	wrapper := new(runtime.Unknown)
	_, _, err := protobuf.NewSerializer(noTypes, noTypes).Decode(data, nil, wrapper)
	return wrapper, err
}

func oracleProtoStatus(data []byte) *metav1.Status {
	status := new(metav1.Status)
	if wrapper, err := oracleUnwrap(data); err != nil || wrapper.Kind != "Status" || status.Unmarshal(wrapper.Raw) != nil {
		return nil
	}
	return status
}

// oracleIdentity tries again with nothing but the identity. Damage elsewhere is
// for the consumer to find, so that it costs one object and not the stream.
func oracleIdentity(body []byte) (reading, error) {
	var object metav1.PartialObjectMetadata
	err := object.Unmarshal(body)
	if err != nil && !oddProto(body, objectShape) {
		var bare []byte
		outer, _ := fieldsOf(body)
		for _, f := range outer {
			if f.number == 1 && f.content == nil {
				return reading{}, err
			}
			inner, _ := fieldsOf(f.content)
			for _, g := range inner {
				if f.number == 1 && slices.Contains([]protowire.Number{1, 3, 5, 6}, g.number) {
					bare = append(bare, g.whole...)
				}
			}
		}
		object = metav1.PartialObjectMetadata{}
		err = object.Unmarshal([]byte(field(1, string(bare))))
	}
	r := reading{Body: string(body)}
	r.identify(&object)
	return r, err
}

// protoOracle reads a watch as client-go does.
func protoOracle(stream []byte) func() expected[reading] {
	rest := bytes.NewReader(stream)
	decoder := streaming.NewDecoder(protobuf.LengthDelimitedFramer.NewFrameReader(io.NopCloser(rest)), protobuf.NewRawSerializer(noTypes, noTypes))
	return func() (v expected[reading]) {
		var e metav1.WatchEvent
		start := len(stream) - rest.Len()
		if _, _, v.err = decoder.Decode(nil, &e); v.err != nil {
			if start < len(stream) {
				v.err = unexpected(v.err) // apimachinery takes a cut after the length for a clean end.
			}
			return v
		}
		wrapper, err := oracleUnwrap(e.Object.Raw)
		if err != nil {
			return expected[reading]{err: err}
		}
		r, typ, body := reading{}, watch.EventType(e.Type), objectShape
		if typ == watch.Error {
			r.Status, body = oracleProtoStatus(e.Object.Raw), nil
		} else if r, v.err = oracleIdentity(wrapper.Raw); v.err != nil {
			return v
		}
		if typ == watch.Bookmark {
			var object metav1.PartialObjectMetadata
			if v.err = object.Unmarshal(wrapper.Raw); v.err != nil {
				return v
			}
			r.InitialEnd = object.Annotations[metav1.InitialEventsAnnotationKey] == "true"
		}
		r.Type, r.APIVersion, r.Kind = typ, wrapper.APIVersion, wrapper.Kind
		v.err = r.usable()
		v.want, v.odd = r, oddProto(stream[start+4:len(stream)-rest.Len()], shape{2: {1: wrapperShape(body)}})
		return v
	}
}

func oracleProtoList(data []byte) (v expected[listing]) {
	wrapper, err := oracleUnwrap(data)
	if err != nil {
		return expected[listing]{err: err}
	}
	if !strings.HasSuffix(wrapper.Kind, "List") || wrapper.Raw == nil {
		return expected[listing]{err: errUseless}
	}
	all, ok := fieldsOf(wrapper.Raw)
	if !ok || oddProto(data, wrapperShape(shape{2: objectShape})) {
		return expected[listing]{err: errUseless}
	}
	// Items are passed on as they come, so the type must precede them, and they
	// cannot be taken back in favour of others.
	outer, _ := fieldsOf(data[len(magic):])
	raw := slices.IndexFunc(outer, func(f protoField) bool { return f.number == 2 })
	v.odd = slices.ContainsFunc(outer[raw+1:], func(f protoField) bool { return f.number <= 2 })

	var list metav1.PartialObjectMetadataList
	for _, f := range all {
		if f.number != 2 || f.content == nil {
			v.err = list.Unmarshal(f.whole)
		} else if r, err := oracleIdentity(f.content); err != nil || r.Name == "" {
			v.err = errUseless
		} else {
			v.want.Items = append(v.want.Items, r)
		}
		if v.err != nil {
			return v
		}
	}
	v.want.Page = Page{metav1.TypeMeta{APIVersion: wrapper.APIVersion, Kind: wrapper.Kind}, list.ResourceVersion, list.Continue}
	return v
}

const varintField = "\x78\x01" // number 15, which no message here knows

var (
	protoType   = field(1, field(1, "v1"), field(2, "K"))
	protoObject = field(1, field(1, "a"), field(3, "s"), field(5, "u"), field(6, "1")) + field(2, "spec")
)

func protoEvent(typ string, wrapper ...string) string {
	return field(1, typ) + field(2, field(1, magic, strings.Join(wrapper, "")))
}

func framed(message string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(message)))) + message
}

var protoEventSeeds = map[string]string{
	"a change":                protoEvent("MODIFIED", protoType, field(2, protoObject), field(3), field(4)),
	"the end":                 protoEvent("BOOKMARK", protoType, field(2, field(1, field(6, "1"), field(12, field(1, metav1.InitialEventsAnnotationKey), field(2, "true"))))),
	"an error":                protoEvent("ERROR", field(1, field(2, "Status")), field(2, field(4, "Expired"), "\x30\x9a\x03")),
	"unknown fields":          varintField + protoEvent("DELETED", varintField, field(2, varintField, protoObject), protoType),
	"a mistyped generation":   protoEvent("ADDED", protoType, field(2, field(1, field(1, "a"), field(6, "1"), field(7, "many")))),
	"a group":                 protoEvent("ADDED", protoType, field(2, "{|", protoObject)),
	"an overlong varint":      protoEvent("ADDED", protoType, field(2, protoObject)) + "\xf8\x80\x00\x80\x80\x00",
	"metadata is merged":      protoEvent("ADDED", protoType, field(2, protoObject, field(1, field(1, "b"), field(6, "2")))),
	"a bookmark is merged":    protoEvent("BOOKMARK", protoType, field(2, field(1, field(12, field(1, metav1.InitialEventsAnnotationKey), field(2, "true"))), protoObject)),
	"the type is merged":      protoEvent("ADDED", protoType, field(1), field(2, protoObject)),
	"the object is merged":    protoEvent("ADDED", protoType, field(2, protoObject)) + field(2),
	"a namespace as a number": protoEvent("ADDED", protoType, field(2, field(1, field(1, "a"), "\x18\x01", field(6, "1")))),
	"an encoding as a number": protoEvent("ADDED", protoType, field(2, protoObject), "\x18\x01"),
}

func FuzzProtobufEvents(f *testing.F) {
	seeds := map[string]string{}
	for name, event := range protoEventSeeds {
		seeds[name] = framed(event) + framed(protoEventSeeds["a change"])
	}
	addSeeds(f, seeds)
	f.Fuzz(func(t *testing.T, stream, sizes []byte) {
		compareEvents(t, Protobuf, stream, sizes, protoOracle(stream))
	})
}

// FuzzProtobufObject works out the lengths around what is fuzzed. Few mutations of
// a whole stream get past all five.
func FuzzProtobufObject(f *testing.F) {
	f.Add([]byte(field(1, "a")+field(6, "1")), []byte(protoObject), []byte(protoType), []byte(varintField), false)
	f.Add([]byte(field(3, "s")+field(12, field(1, metav1.InitialEventsAnnotationKey), field(2, "true"))), []byte(protoObject), []byte{}, []byte{}, true)
	f.Fuzz(func(t *testing.T, metadata, object, wrapper, envelope []byte, bookmark bool) {
		typ, body := "ADDED", field(1, string(metadata))+string(object)
		if bookmark {
			typ = "BOOKMARK"
		}
		stream := []byte(framed(protoEvent(typ, protoType, field(2, body), string(wrapper)) + string(envelope)))
		compareEvents(t, Protobuf, stream, nil, protoOracle(stream))
		list := []byte(magic + protoListType + field(2, field(2, body), string(envelope)) + string(wrapper))
		compareLists(t, Protobuf, list, nil, oracleProtoList(list))
	})
}

var protoListType = field(1, field(1, "v1"), field(2, "KList"))

func FuzzProtobufList(f *testing.F) {
	meta, item := field(1, field(2, "2"), field(3, "token")), field(2, protoObject)
	addSeeds(f, map[string]string{
		"a list":                  magic + protoListType + field(2, meta, item, item) + field(3) + field(4),
		"unknown fields":          magic + varintField + protoListType + field(2, varintField, meta, "\x7d1234\x7912345678", item),
		"metadata is merged":      magic + protoListType + field(2, meta, item, field(1, field(2, "3"))),
		"the type is merged":      magic + protoListType + field(1, field(1, "v2")) + field(2, item),
		"items twice":             magic + protoListType + field(2, item) + field(2, item),
		"another type at the end": magic + protoListType + field(2, item) + field(1, field(2, "Status")),
		"items as a number":       magic + protoListType + field(2, "\x10\x01"),
	})
	f.Fuzz(func(t *testing.T, list, sizes []byte) { compareLists(t, Protobuf, list, sizes, oracleProtoList(list)) })
}
