package output

import (
	"errors"
	"strconv"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// decodeObject gives what apimachinery's decoder would, but also for a body that
// nests deeper than that one reads.
func decodeObject(body []byte) (map[string]tree, error) {
	c := wire.NewCursor(body)
	object, ok := decodeTree(c).(map[string]tree)
	if !ok {
		return nil, errors.New("the body is not an object")
	}
	return object, c.Err()
}

func decodeTree(c *wire.Cursor) tree {
	switch c.Peek() {
	case '{':
		members := map[string]tree{}
		c.Each(func(name string) { members[name] = decodeTree(c) })
		return members
	case '[':
		elements := []tree{}
		c.Each(func(string) { elements = append(elements, decodeTree(c)) })
		return elements
	case '"':
		return c.Text()
	}
	switch text := string(c.Raw()); text {
	case "null":
		return nil
	case "true", "false":
		return text == "true"
	default:
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
			return whole
		}
		number, _ := strconv.ParseFloat(text, 64) // The syntax is valid, and too large is infinite.
		return number
	}
}
