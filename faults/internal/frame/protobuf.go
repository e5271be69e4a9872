package frame

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Protobuf is the encoding in which each event is a four-byte length and a WatchEvent.
type Protobuf struct{}

// magic precedes the runtime.Unknown that wraps every object and list.
const magic = "k8s\x00"

// Field numbers that are the same for every kind.
const (
	metadataField   protowire.Number = 1 // of an object or a list
	itemsField      protowire.Number = 2 // of a list
	versionField    protowire.Number = 6 // of ObjectMeta
	generationField protowire.Number = 7
)

// ReadEvent implements [Codec].
func (Protobuf) ReadEvent(r *bufio.Reader) (Event, error) {
	// The buffer grows with what arrives, so a false length allocates nothing.
	var wire bytes.Buffer
	_, err := io.CopyN(&wire, r, 4)
	if err == nil {
		err = copyFrame(&wire, r, uint64(binary.BigEndian.Uint32(wire.Bytes())))
	}
	if err != nil {
		return Event{Wire: wire.Bytes()}, err
	}
	return parseProtobuf(wire.Bytes()), nil
}

func copyFrame(to *bytes.Buffer, from io.Reader, length uint64) error {
	if _, err := io.CopyN(to, from, int64(min(length, maxFrame))); err != nil || length <= maxFrame {
		return err
	}
	return errTooLarge
}

func parseProtobuf(wire []byte) Event {
	var envelope metav1.WatchEvent
	if envelope.Unmarshal(wire[4:]) != nil {
		return Event{Wire: wire}
	}
	e := Event{Type: watch.EventType(envelope.Type), Object: envelope.Object.Raw, Wire: wire}
	object, ok := unwrap(e.Object)
	if !ok {
		return e
	}
	e.APIVersion, e.Kind = object.APIVersion, object.Kind
	// On an error, both keep the fields that came before it, and the version comes early.
	if e.Type == watch.Error {
		var status metav1.Status
		_ = status.Unmarshal(object.Raw)
		e.Code = int(status.Code)
		return e
	}
	var partial metav1.PartialObjectMetadata
	_ = partial.Unmarshal(object.Raw)
	e.Name, e.ResourceVersion = partial.Name, partial.ResourceVersion
	e.EndsInitial = e.Type == watch.Bookmark && partial.Annotations[metav1.InitialEventsAnnotationKey] == "true"
	return e
}

// ListHeader implements [Codec]. Fields come in the order of their numbers: the
// wrapper's type, then the list, which begins with its metadata.
func (Protobuf) ListHeader(r io.Reader) (Header, error) {
	br := bufio.NewReader(r)
	length := func() (uint64, error) {
		_, tagErr := br.ReadByte()
		n, err := binary.ReadUvarint(br)
		return n, errors.Join(tagErr, err)
	}
	message := func(unmarshal func([]byte) error) error {
		n, err := length()
		if err != nil {
			return err
		}
		var data bytes.Buffer
		if err := copyFrame(&data, br, n); err != nil {
			return err
		}
		return unmarshal(data.Bytes())
	}
	var (
		kind runtime.TypeMeta
		list metav1.ListMeta
	)
	if _, err := br.Discard(len(magic)); err != nil {
		return Header{}, err
	}
	if err := message(kind.Unmarshal); err != nil {
		return Header{}, err
	}
	if _, err := length(); err != nil {
		return Header{}, err
	}
	err := message(list.Unmarshal)
	return Header{kind.APIVersion, kind.Kind, list.ResourceVersion}, err
}

// Bookmark implements [Codec].
func (Protobuf) Bookmark(h Header) Event {
	object := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: h.ResourceVersion}}
	return frameProtobuf(watch.Bookmark, wrap(h.APIVersion, h.Kind, must(object.Marshal())))
}

// Error implements [Codec].
func (Protobuf) Error(status *metav1.Status) Event {
	return frameProtobuf(watch.Error, wrap("v1", "Status", must(status.Marshal())))
}

// Garbage implements [Codec].
func (Protobuf) Garbage() Event { return Event{Wire: withLength([]byte(garbage))} }

// Rewrite implements [Codec].
func (Protobuf) Rewrite(e Event, t watch.EventType, version string) (Event, bool) {
	object, ok := editWrapped(e.Object, func(object []byte) ([]byte, bool) { return addMetadata(object, versionField, version) })
	if !ok {
		return e, false
	}
	return frameProtobuf(t, object), true
}

// Mistype implements [Codec].
func (Protobuf) Mistype(e Event) (Event, bool) {
	object, ok := editWrapped(e.Object, mistypeProtobuf)
	if !ok {
		return e, false
	}
	return frameProtobuf(e.Type, object), true
}

// MistypeList implements [Codec].
func (Protobuf) MistypeList(list []byte) ([]byte, bool) {
	return editWrapped(list, func(list []byte) ([]byte, bool) { return editField(list, itemsField, mistypeProtobuf) })
}

// EmptyPage implements [Codec].
func (Protobuf) EmptyPage(list []byte, token string) ([]byte, bool) {
	return editWrapped(list, func(list []byte) ([]byte, bool) {
		var page metav1.List
		_ = page.Unmarshal(list) // the metadata comes before any item that it cannot read
		page.Items, page.Continue = nil, token
		return must(page.Marshal()), page.ResourceVersion != ""
	})
}

// Without implements [Codec].
func (Protobuf) Without(list []byte, name string) ([]byte, bool) {
	return editWrapped(list, func(list []byte) ([]byte, bool) {
		for at := 0; at < len(list); {
			_, _, size := protowire.ConsumeField(list[at:])
			if size < 0 {
				break
			}
			var one metav1.PartialObjectMetadataList
			_ = one.Unmarshal(list[at : at+size]) // the metadata comes before what it cannot read
			if len(one.Items) == 1 && one.Items[0].Name == name {
				return slices.Concat(list[:at], list[at+size:]), true
			}
			at += size
		}
		return nil, false
	})
}

func mistypeProtobuf(object []byte) ([]byte, bool) {
	return addMetadata(object, generationField, notANumber)
}

// addMetadata adds a string to an object's metadata. Of two values of a field, the last counts.
func addMetadata(object []byte, number protowire.Number, value string) ([]byte, bool) {
	return editField(object, metadataField, func(metadata []byte) ([]byte, bool) {
		return slices.Concat(metadata, bytesField(number, []byte(value))), true
	})
}

// editField replaces the first embedded message with that number.
func editField(message []byte, number protowire.Number, edit func([]byte) ([]byte, bool)) ([]byte, bool) {
	for at := 0; at < len(message); {
		found, wireType, size := protowire.ConsumeField(message[at:])
		if size < 0 {
			break
		}
		if found == number && wireType == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message[at:])
			value, _ := protowire.ConsumeBytes(message[at+tag:])
			value, ok := edit(value)
			return slices.Concat(message[:at], bytesField(number, value), message[at+size:]), ok
		}
		at += size
	}
	return nil, false
}

func bytesField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func editWrapped(data []byte, edit func([]byte) ([]byte, bool)) ([]byte, bool) {
	object, ok := unwrap(data)
	if !ok {
		return nil, false
	}
	raw, ok := edit(object.Raw)
	return wrap(object.APIVersion, object.Kind, raw), ok
}

func unwrap(data []byte) (*runtime.Unknown, bool) {
	object := new(runtime.Unknown)
	data, ok := bytes.CutPrefix(data, []byte(magic))
	return object, ok && object.Unmarshal(data) == nil
}

func wrap(apiVersion, kind string, raw []byte) []byte {
	object := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}
	return append([]byte(magic), must(object.Marshal())...)
}

func frameProtobuf(t watch.EventType, object []byte) Event {
	envelope := metav1.WatchEvent{Type: string(t), Object: runtime.RawExtension{Raw: object}}
	return parseProtobuf(withLength(must(envelope.Marshal())))
}

func withLength(payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...)
}
