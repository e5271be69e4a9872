package codec

import "bytes"

// Lent is a json.RawMessage that is not copied from the stream's buffer. It holds a body
// only until the call that got it returns, and then other bytes.
type Lent []byte

// UnmarshalJSON marks a type that needs all of a body, so that none of it is pruned. [Codec.Decode] does not call it.
func (l *Lent) UnmarshalJSON(body []byte) error {
	*l = bytes.Clone(body)
	return nil
}
