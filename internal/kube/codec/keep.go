package codec

import (
	"bytes"
	"encoding"
	stdjson "encoding/json"
	"fmt"
	"reflect"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Prunes reports whether [Codec.Prune] leaves anything out, as it does for a plain struct.
func (d decoder) Prunes() bool { return d.Form == "json" && d.shape().members != nil }

// Prune returns a copy of a body that decodes as the body does, with only the members that T has fields for.
func (d decoder) Prune(body []byte) []byte {
	if d.Prunes() && wire.BodyFormat(body) == wire.JSON {
		var room [2048]byte
		body = d.shape().appendPruned(room[:0], wire.NewCursor(body)) // The reader has checked the syntax.
	}
	return bytes.Clone(body)
}

// Fields returns a name that changes when T gains or loses a field, at any depth.
func (d decoder) Fields() string {
	sum := xxhash.New()
	d.shape().describe(sum, map[*shape]int{})
	return strconv.FormatUint(sum.Sum64(), 16)
}

// CheckEncoding fails if T has a part that would not come back from [Codec.Encode].
func (Codec[T]) CheckEncoding() error {
	parts := shapes{}
	parts.of(reflect.TypeFor[T]())
	for t := range parts {
		if decodesItself(t) && !has[stdjson.Marshaler](t) && !has[encoding.TextMarshaler](t) {
			return fmt.Errorf("%v has a method to decode it, but no MarshalJSON", t)
		}
	}
	return nil
}

// Encode is the reverse of [Codec.Decode].
func (c Codec[T]) Encode(object *T) ([]byte, error) {
	if c.Form != "json" {
		return any(object).(message).Marshal() // decoderFor has checked it.
	}
	body, err := stdjson.Marshal(object)
	if err != nil || wire.BodyFormat(body) != wire.JSON { // The error may quote a value.
		return nil, fmt.Errorf("the %T does not encode as a JSON object", *object)
	}
	return body, nil
}
