package output

import (
	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// A tree is JSON as apimachinery decodes it, whose shape no type can know. An object, an array or
// a long string in it may still be a *[closed]. The diff also has [missing] and [hiddenValue].
type tree = any

// closed is a value that is decoded only if it is read. Most have not changed, and never are.
type closed struct {
	json   lazyjson.Value
	opened tree
}

func lazyTree(v lazyjson.Value) tree {
	const longString = 256
	if v.Kind() == '{' || v.Kind() == '[' || len(v.Raw()) > longString {
		return &closed{json: v}
	}
	return v.Scalar()
}

// open decodes one level of a tree.
func open(t tree) tree {
	c, ok := t.(*closed)
	if !ok {
		return t
	}
	if c.opened == nil {
		c.opened = decodeLevel(c.json, lazyTree)
	}
	return c.opened
}

// decodeTree decodes all of a value, also one that nests deeper than apimachinery reads.
func decodeTree(v lazyjson.Value) tree { return decodeLevel(v, decodeTree) }

func decodeLevel(v lazyjson.Value, decodePart func(lazyjson.Value) tree) tree {
	parts := v.AppendMembers(make([]lazyjson.Member, 0, 16))
	switch v.Kind() {
	case '{':
		members := make(map[string]tree, len(parts))
		for _, m := range parts {
			members[string(m.Name)] = decodePart(m.Value)
		}
		return members
	case '[':
		elements := make([]tree, len(parts))
		for i, element := range parts {
			elements[i] = decodePart(element.Value)
		}
		return elements
	}
	return v.Scalar()
}
