package wire

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// magic precedes a runtime.Unknown, the wrapper that names an object's kind.
const magic = "k8s\x00"

// Field numbers, from apimachinery's generated.proto files.
const (
	eventTypeField    = 1 // WatchEvent
	eventObjectField  = 2
	extensionRaw      = 1 // RawExtension
	wrapperType       = 1 // Unknown
	wrapperRaw        = 2
	wrapperEncoding   = 3
	wrapperMedia      = 4
	typeVersion       = 1 // TypeMeta
	typeKind          = 2
	metadataField     = 1 // every object and list
	listItems         = 2
	metaName          = 1 // ObjectMeta
	metaNamespace     = 3
	metaUID           = 5
	metaVersion       = 6
	metaGeneration    = 7
	metaGracePeriod   = 10
	metaManagedFields = 17
)

var errProto = malformed("invalid protobuf")

// fields holds the length-delimited fields of a message by number. All that this
// package reads has a small one.
type fields [metaVersion + 1][]byte

// A layout is what this package knows of a message.
type layout struct {
	delimited uint8            // a bit for each field that must be length-delimited
	nested    protowire.Number // the field, if any, that holds an inner message
	inner     *layout
}

var (
	typeLayout    = layout{delimited: 1<<typeVersion | 1<<typeKind}
	eventLayout   = layout{1<<eventTypeField | 1<<eventObjectField, eventObjectField, &layout{delimited: 1 << extensionRaw}}
	wrapperLayout = layout{1<<wrapperType | 1<<wrapperRaw | 1<<wrapperEncoding | 1<<wrapperMedia, wrapperType, &typeLayout}
	listLayout    = layout{delimited: 1<<metadataField | 1<<listItems}

	// Damage to anything but the identity is for the body's own decoder to find.
	objectLayout = layout{1 << metadataField, metadataField, &layout{delimited: 1<<metaName | 1<<metaNamespace | 1<<metaUID | 1<<metaVersion}}
)

func (l *layout) has(number protowire.Number) bool { return l.delimited>>uint(number)&1 != 0 }

// split adds a message's fields to outer, and those of its inner message to inner.
// As in all protobuf, the last value of a string counts, and messages are merged.
func (l *layout) split(message []byte, outer, inner *fields) error {
	for len(message) > 0 {
		number, typ, n := protowire.ConsumeTag(message)
		if n < 0 || typ == protowire.StartGroupType {
			return errProto
		}
		switch message = message[n:]; {
		case !l.has(number):
			n = protowire.ConsumeFieldValue(number, typ, message)
		case typ != protowire.BytesType:
			return errProto
		default:
			outer[number], n = protowire.ConsumeBytes(message)
			if number == l.nested && l.inner.split(outer[number], inner, nil) != nil {
				return errProto
			}
		}
		if n < 0 {
			return errProto
		}
		message = message[n:]
	}
	return nil
}

// unwrap takes an object and its type out of a runtime.Unknown.
func unwrap(wrapped []byte) (Object, error) {
	wrapped, ok := bytes.CutPrefix(wrapped, []byte(magic))
	if !ok {
		return Object{}, errProto
	}
	var wrapper, typ fields
	err := wrapperLayout.split(wrapped, &wrapper, &typ)
	return Object{Body: wrapper[wrapperRaw], APIVersion: typ[typeVersion], Kind: typ[typeKind]}, err
}

// identifyProto fills in o from its body.
func identifyProto(o *Object) error {
	var object, meta fields
	err := objectLayout.split(o.Body, &object, &meta)
	o.Namespace, o.Name, o.UID, o.ResourceVersion = meta[metaNamespace], meta[metaName], meta[metaUID], meta[metaVersion]
	return err
}

func protoStatus(o Object) (*metav1.Status, bool) {
	status := new(metav1.Status)
	if string(o.Kind) != "Status" || status.Unmarshal(o.Body) != nil {
		return nil, false
	}
	return status, true
}

// protoEvents reads frames of a 4-byte length and a bare WatchEvent.
type protoEvents struct {
	in    buffer
	event Event
}

func (r *protoEvents) Unread() []byte { return r.in.unread() }

func (r *protoEvents) Next() (*Event, error) {
	if r.in.shrink() {
		r.event = Event{}
	}
	const prefix = 4
	frame, err := r.in.take(prefix)
	if err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(frame)
	if length > MaxFrame {
		return nil, ErrTooLarge
	}
	r.in.skip(-prefix) // The length stays unread until the whole frame is there.
	if frame, err = r.in.take(prefix + int(length)); err != nil {
		return nil, err
	}
	if err := r.parse(frame[prefix:]); err != nil {
		return nil, err
	}
	return &r.event, r.event.check()
}

func (r *protoEvents) parse(frame []byte) error {
	var envelope, extension fields
	if err := eventLayout.split(frame, &envelope, &extension); err != nil {
		return err
	}
	typ, err := eventType(envelope[eventTypeField])
	if err != nil {
		return err
	}
	object, err := unwrap(extension[extensionRaw])
	if err != nil {
		return err
	}

	r.event = Event{Type: typ, Object: object}
	if typ == watch.Error {
		r.event.Status, _ = protoStatus(object)
		return nil
	}
	if err := identifyProto(&r.event.Object); err != nil || typ != watch.Bookmark {
		return err
	}
	var meta metav1.PartialObjectMetadata
	if meta.Unmarshal(object.Body) != nil {
		return errProto
	}
	r.event.InitialEnd = meta.Annotations[metav1.InitialEventsAnnotationKey] == "true"
	return nil
}
