package document

import (
	"fmt"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

type object = map[string]any

// Value returns what the document means to kubectl, in the types that JSON decodes to. A whole number is an int64.
func (d Document) Value() (value any, err error) {
	if d.isJSON {
		err = utiljson.Unmarshal([]byte(d.text), &value)
		return value, err
	}
	text := d.text
	if lineEnd(text, max(len(text)-1, 0)) == len(text) {
		text += "\n" // as kubectl does; it is part of a block scalar at the end
	}
	if yaml.Unmarshal([]byte(text), &value) == nil {
		return value, nil
	}
	// With these lines before it, the error's line is that of the input.
	err = yaml.Unmarshal([]byte(strings.Repeat("\n", d.Line-1)+text), &value)
	return nil, fmt.Errorf("it is not YAML or JSON: %s", strings.TrimPrefix(fmt.Sprint(err), "error converting YAML to JSON: yaml: "))
}

// Equal compares values as the server does: a null is the same as no key.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case object:
		b, ok := b.(object)
		for key := range a {
			ok = ok && Equal(a[key], b[key])
		}
		for key := range b {
			ok = ok && (a[key] != nil || b[key] == nil)
		}
		return ok
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	}
	return a == b
}

func hasEntries(value any) bool {
	o, _ := value.(object)
	list, _ := value.([]any)
	return len(o)+len(list) > 0
}
