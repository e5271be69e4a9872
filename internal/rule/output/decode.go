package output

import (
	"encoding/json"
	"errors"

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
	value := c.Decode(func() tree { return decodeTree(c) })
	number, ok := value.(json.Number)
	if !ok {
		return value
	}
	if whole, err := number.Int64(); err == nil {
		return whole
	}
	float, _ := number.Float64() // The syntax is valid, and too large is infinite.
	return float
}
