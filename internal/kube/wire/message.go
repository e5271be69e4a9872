package wire

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Message is a protobuf message, for a reader that wants a few fields of a type that is
// not linked. All fields after any damage count as absent.
type Message []byte

// Unwrap returns the kind and the message of a response body, if that is protobuf.
func Unwrap(body []byte) (kind string, m Message, ok bool) {
	o, err := unwrap(body)
	return string(o.Kind), o.Body, err == nil
}

// All returns the values of a field: the content of a message or a string, or the bytes of a number.
func (m Message) All(field protowire.Number) iter.Seq[Message] {
	return func(yield func(Message) bool) {
		for rest := m; ; {
			number, typ, length := protowire.ConsumeField(rest)
			if length < 0 {
				return
			}
			_, _, tag := protowire.ConsumeTag(rest)
			value := rest[tag:length]
			if typ == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if rest = rest[length:]; number == field && !yield(value) {
				return
			}
		}
	}
}

// Get returns the last value of a field, or nil.
func (m Message) Get(field protowire.Number) (value Message) {
	for v := range m.All(field) {
		value = v
	}
	return value
}

// Bool returns the value of a boolean field.
func (m Message) Bool(field protowire.Number) bool {
	n, _ := protowire.ConsumeVarint(m.Get(field))
	return n != 0
}
