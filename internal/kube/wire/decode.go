package wire

import "encoding/json"

// Decode passes one value, and returns it as a map[string]any, []any, string,
// [json.Number], bool or nil. It calls child to pass each member or element, so the
// caller chooses how deep to decode.
func (c *Cursor) Decode(child func() any) any {
	switch c.Peek() {
	case '{':
		members := map[string]any{}
		c.Each(func(name string) { members[name] = child() })
		return members
	case '[':
		elements := []any{}
		c.Each(func(string) { elements = append(elements, child()) })
		return elements
	case '"':
		return c.Text()
	}
	switch raw := c.Raw(); string(raw) {
	case "null":
		return nil
	case "true", "false":
		return raw[0] == 't'
	default:
		return json.Number(raw)
	}
}
