package frame

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

// JSON is the encoding in which each event is a JSON value and a newline.
type JSON struct{}

type jsonEvent struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

type jsonObject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string            `json:"name,omitempty"`
		ResourceVersion string            `json:"resourceVersion"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Code int `json:"code,omitempty"`
}

// ReadEvent implements [Codec].
func (JSON) ReadEvent(r *bufio.Reader) (Event, error) {
	var wire []byte
	for {
		part, err := r.ReadSlice('\n')
		switch wire = append(wire, part...); {
		case len(wire) > maxFrame:
			return Event{Wire: wire}, errTooLarge
		case errors.Is(err, bufio.ErrBufferFull):
		// With ?pretty an event spans lines, of which only the last is a lone brace.
		case err != nil || !bytes.HasPrefix(wire, []byte("{\n")) || bytes.HasSuffix(wire, []byte("\n}\n")):
			return parseJSON(wire), err
		}
	}
}

func parseJSON(wire []byte) Event {
	var envelope jsonEvent
	if kjson.Unmarshal(wire, &envelope) != nil {
		return Event{Wire: wire}
	}
	var o jsonObject
	_ = kjson.Unmarshal(envelope.Object, &o) // a field of another type is skipped, and the rest filled in
	e := Event{
		Header: Header{o.APIVersion, o.Kind, o.Metadata.ResourceVersion},
		Type:   envelope.Type, Name: o.Metadata.Name, Object: envelope.Object, Wire: wire,
	}
	e.EndsInitial = e.Type == watch.Bookmark && o.Metadata.Annotations[metav1.InitialEventsAnnotationKey] == "true"
	if e.Type == watch.Error {
		e.Code = o.Code
	}
	return e
}

// ListHeader implements [Codec]. A list of custom resources has its metadata after its items.
func (JSON) ListHeader(r io.Reader) (Header, error) {
	var h Header
	wanted := map[jsontext.Pointer]*string{
		"/apiVersion": &h.APIVersion, "/kind": &h.Kind, "/metadata/resourceVersion": &h.ResourceVersion,
	}
	rest := &io.LimitedReader{R: r}
	dec := jsontext.NewDecoder(rest, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for len(wanted) > 0 {
		rest.N = maxFrame // for each token, since the decoder holds one whole
		token, err := dec.ReadToken()
		if err != nil || dec.StackDepth() == 0 {
			return h, err
		}
		if dec.StackDepth() > 2 || token.Kind() != '"' {
			continue
		}
		// Names and values both count, so an even count follows a value.
		if _, count := dec.StackIndex(dec.StackDepth()); count%2 == 0 {
			value, at := token.String(), dec.StackPointer()
			if field := wanted[at]; field != nil {
				*field = value
				delete(wanted, at)
			}
		}
	}
	return h, nil
}

// Bookmark implements [Codec].
func (JSON) Bookmark(h Header) Event {
	o := jsonObject{APIVersion: h.APIVersion, Kind: h.Kind}
	o.Metadata.ResourceVersion = h.ResourceVersion
	return frameJSON(watch.Bookmark, must(json.Marshal(o)))
}

// Error implements [Codec].
func (JSON) Error(status *metav1.Status) Event {
	return frameJSON(watch.Error, must(json.Marshal(status)))
}

// Garbage implements [Codec].
func (JSON) Garbage() Event { return Event{Wire: []byte(garbage + "\n")} }

// Rewrite implements [Codec].
func (JSON) Rewrite(e Event, t watch.EventType, version string) (Event, bool) {
	object, ok := setMetadata(e.Object, "resourceVersion", version)
	if !ok {
		return e, false
	}
	return frameJSON(t, object), true
}

// Mistype implements [Codec].
func (JSON) Mistype(e Event) (Event, bool) {
	object, ok := mistypeJSON(e.Object)
	if !ok {
		return e, false
	}
	return frameJSON(e.Type, object), true
}

// MistypeList implements [Codec].
func (JSON) MistypeList(list []byte) ([]byte, bool) {
	return editItems(list, func(items []json.RawMessage) (_ []json.RawMessage, ok bool) {
		items[0], ok = mistypeJSON(items[0])
		return items, ok
	})
}

// Without implements [Codec].
func (JSON) Without(list []byte, name string) ([]byte, bool) {
	return editItems(list, func(items []json.RawMessage) ([]json.RawMessage, bool) {
		others := slices.DeleteFunc(items, func(item json.RawMessage) bool {
			var o jsonObject
			return kjson.Unmarshal(item, &o) == nil && o.Metadata.Name == name
		})
		return others, len(others) < len(items)
	})
}

// editItems edits the items of a list that has some.
func editItems(list []byte, edit func([]json.RawMessage) ([]json.RawMessage, bool)) ([]byte, bool) {
	return editMember(list, "items", func(value []byte) (_ []byte, ok bool) {
		var items []json.RawMessage
		if json.Unmarshal(value, &items) != nil || len(items) == 0 {
			return nil, false
		}
		if items, ok = edit(items); !ok {
			return nil, false
		}
		return must(json.Marshal(items)), true
	})
}

// EmptyPage implements [Codec].
func (JSON) EmptyPage(list []byte, token string) ([]byte, bool) {
	var members map[string]json.RawMessage
	if json.Unmarshal(list, &members) != nil {
		return nil, false
	}
	for _, name := range []string{"items", "rows"} { // a Table has rows
		if members[name] != nil {
			members[name] = json.RawMessage("[]")
		}
	}
	return setMetadata(must(json.Marshal(members)), "continue", token)
}

// EmptyContinue writes the empty continue token of a list's last page.
func (JSON) EmptyContinue(list []byte) ([]byte, bool) {
	var page metav1.PartialObjectMetadataList
	if kjson.Unmarshal(list, &page) != nil || page.Continue != "" {
		return nil, false
	}
	return setMetadata(list, "continue", "")
}

func mistypeJSON(object []byte) ([]byte, bool) { return setMetadata(object, "generation", notANumber) }

// setMetadata sets one member of an object's or a list's metadata.
func setMetadata(object []byte, name, value string) ([]byte, bool) {
	return editMember(object, "metadata", func(metadata []byte) ([]byte, bool) {
		return editMember(metadata, name, func([]byte) ([]byte, bool) { return must(json.Marshal(value)), true })
	})
}

// editMember sets one member of a JSON object.
func editMember(object []byte, name string, edit func([]byte) ([]byte, bool)) (_ []byte, ok bool) {
	var members map[string]json.RawMessage
	if json.Unmarshal(object, &members) != nil || members == nil {
		return nil, false
	}
	if members[name], ok = edit(members[name]); !ok {
		return nil, false
	}
	return must(json.Marshal(members)), true
}

func frameJSON(t watch.EventType, object []byte) Event {
	return parseJSON(append(must(json.Marshal(jsonEvent{t, object})), '\n'))
}

// must is for encoding values that are known to be encodable.
func must(data []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return data
}
