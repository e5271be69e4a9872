package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// magic precedes a runtime.Unknown, the wrapper that names an object's kind.
const magic = "k8s\x00"

// Field numbers, from apimachinery's generated.proto files.
const (
	eventTypeField   = 1 // WatchEvent
	eventObjectField = 2
	extensionRaw     = 1 // RawExtension
	wrapperType      = 1 // Unknown
	wrapperRaw       = 2
	typeVersion      = 1 // TypeMeta
	typeKind         = 2
	metadataField    = 1 // every object and list
	listItems        = 2
	metaName         = 1 // ObjectMeta
	metaNamespace    = 3
	metaUID          = 5
	metaVersion      = 6
)

var errProto = malformed("invalid protobuf")

// fields holds the length-delimited fields of a message by number. All that this
// package reads has a small one.
type fields [metaVersion + 1][]byte

func (f *fields) split(message []byte) error {
	*f = fields{}
	for len(message) > 0 {
		number, typ, n := protowire.ConsumeTag(message)
		if n < 0 || typ == protowire.StartGroupType {
			return errProto
		}
		message = message[n:]
		if typ == protowire.BytesType && int(number) < len(f) {
			f[number], n = protowire.ConsumeBytes(message)
		} else {
			n = protowire.ConsumeFieldValue(number, typ, message)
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
	if err := wrapper.split(wrapped); err != nil {
		return Object{}, err
	}
	if err := typ.split(wrapper[wrapperType]); err != nil {
		return Object{}, err
	}
	return Object{Body: wrapper[wrapperRaw], APIVersion: typ[typeVersion], Kind: typ[typeKind]}, nil
}

// identifyProto fills in o from its body, and returns its ObjectMeta.
func identifyProto(o *Object) (metadata []byte, err error) {
	var object, meta fields
	if err := object.split(o.Body); err != nil {
		return nil, err
	}
	if err := meta.split(object[metadataField]); err != nil {
		return nil, err
	}
	o.Namespace, o.Name, o.UID, o.ResourceVersion = meta[metaNamespace], meta[metaName], meta[metaUID], meta[metaVersion]
	return object[metadataField], nil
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

func (r *protoEvents) Next() (*Event, error) {
	length, err := r.in.take(4)
	if err != nil {
		return nil, err
	}
	frame, err := r.in.frame(uint64(binary.BigEndian.Uint32(length)))
	if err != nil {
		return nil, err
	}
	if err := r.parse(frame); err != nil {
		return nil, err
	}
	return &r.event, r.event.check()
}

func (r *protoEvents) parse(frame []byte) error {
	var envelope, extension fields
	if err := envelope.split(frame); err != nil {
		return err
	}
	typ, err := eventType(envelope[eventTypeField])
	if err != nil {
		return err
	}
	if err := extension.split(envelope[eventObjectField]); err != nil {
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
	metadata, err := identifyProto(&r.event.Object)
	if err != nil || typ != watch.Bookmark {
		return err
	}
	var meta metav1.ObjectMeta
	if meta.Unmarshal(metadata) != nil {
		return errProto
	}
	r.event.InitialEnd = meta.Annotations[metav1.InitialEventsAnnotationKey] == "true"
	return nil
}

// readProtoList walks into the wrapper and the list inside it, holding one item
// at a time.
func readProtoList(in *buffer, each func(*Object) error) (Page, error) {
	prefix, err := in.frame(uint64(len(magic)))
	if err != nil {
		return Page{}, err
	}
	if string(prefix) != magic {
		return Page{}, errProto
	}
	var page Page
	for complete := false; ; {
		number, length, err := nextField(in)
		switch {
		case errors.Is(err, io.EOF) && complete:
			return page, nil
		case err != nil:
			return Page{}, unexpected(err)
		case number == wrapperRaw && !strings.HasSuffix(page.Kind, "List"):
			return Page{}, errNotList
		case number == wrapperRaw:
			err, complete = readProtoItems(in, length, &page, each), true
		default:
			err = readWrapperField(in, number, length, &page)
		}
		if err != nil {
			return Page{}, err
		}
	}
}

func readWrapperField(in *buffer, number protowire.Number, length uint64, page *Page) error {
	value, err := in.frame(length)
	if err != nil || number != wrapperType {
		return err
	}
	var typ fields
	err = typ.split(value)
	page.APIVersion, page.Kind = string(typ[typeVersion]), string(typ[typeKind])
	return err
}

func readProtoItems(in *buffer, size uint64, page *Page, each func(*Object) error) error {
	item := Object{APIVersion: []byte(page.APIVersion), Kind: []byte(page.ItemType().Kind)}
	for start := in.offset; uint64(in.offset-start) < size; {
		number, length, err := nextField(in)
		if err != nil {
			return unexpected(err)
		}
		value, err := in.frame(length)
		if err != nil {
			return err
		}
		if uint64(in.offset-start) > size {
			return errProto
		}
		switch int(number) {
		case metadataField:
			var meta metav1.ListMeta
			if meta.Unmarshal(value) != nil {
				return errProto
			}
			page.ResourceVersion, page.Continue = meta.ResourceVersion, meta.Continue
		case listItems:
			item.Body = value
			if _, err := identifyProto(&item); err != nil {
				return err
			}
			if err := each(&item); err != nil {
				return err
			}
		}
	}
	return nil
}

// nextField reads a field's tag and length. Wrappers and lists have only
// length-delimited fields.
func nextField(in *buffer) (protowire.Number, uint64, error) {
	tag, err := in.varint()
	if err != nil {
		return 0, 0, err
	}
	number, typ := protowire.DecodeTag(tag)
	if typ != protowire.BytesType || number < protowire.MinValidNumber {
		return 0, 0, errProto
	}
	length, err := in.varint()
	return number, length, unexpected(err)
}
