package output

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

type (
	// missing is used where one side has no value.
	missing struct{}

	// hiddenValue is compared, and never shown.
	hiddenValue struct{ value tree }
)

// A change is the difference in one field.
type change struct {
	path          string
	before, after tree
}

// listKeys are the fields by which Kubernetes' lists usually tell their elements apart.
var listKeys = []string{"name", "type"}

const (
	// maxPathDepth is how many levels are compared field by field. Each may compare all below it once
	// more, and a custom resource may have thousands.
	maxPathDepth = 32

	// pathAllowance is by how many bytes the paths of a value's changes may be longer
	// than the value. Each change repeats its path, so a long key above many fields
	// would take the product of the two.
	pathAllowance = 1 << 20
)

// compare returns the differences, field by field, also for what one side lacks.
func compare(before, after tree) []change {
	var c comparison
	c.compare(0, before, after)
	return c.changes
}

type comparison struct {
	path      []byte // of the current values
	changes   []change
	pathBytes int // of all changes
}

// A part is a field or an element, and the step that leads to it.
type part struct {
	step          string
	before, after tree
}

func (c *comparison) compare(depth int, before, after tree) {
	if surelyEqual(before, after) {
		return
	}
	if before, after = open(before), open(after); depth < maxPathDepth && c.compareParts(depth+1, before, after) || equal(before, after) {
		return
	}
	path := cmp.Or(strings.TrimPrefix(string(c.path), "."), ".")
	c.changes = append(c.changes, change{path, before, after})
	c.pathBytes += len(path)
}

// compareParts adds nothing, and returns false, for values that are better shown whole.
func (c *comparison) compareParts(depth int, before, after tree) bool {
	parts := partsOf(before, after)
	if parts == nil {
		return false
	}
	start := *c
	size := sync.OnceValue(func() int { return len(formatValue(before)) + len(formatValue(after)) })
	for p := range parts {
		c.path = append(c.path, p.step...)
		c.compare(depth, p.before, p.after)
		c.path = c.path[:len(start.path)]
		if excess := c.pathBytes - start.pathBytes - len(c.path) - pathAllowance; excess > 0 && excess > size() {
			*c = start
			return false
		}
	}
	return true
}

// surelyEqual decodes nothing. Once a value is open, its parts can say whether they are equal.
func surelyEqual(a, b tree) bool {
	switch a := a.(type) {
	case *closed:
		b, ok := b.(*closed)
		return ok && a.opened == nil && bytes.Equal(a.json.Raw(), b.json.Raw())
	case string, int64, bool:
		return a == b
	}
	return false
}

// equal is reflect.DeepEqual for trees, without its record of all that it has seen.
func equal(a, b tree) bool {
	if surelyEqual(a, b) {
		return true
	}
	a, b = open(a), open(b)
	switch a := a.(type) {
	case map[string]tree:
		b, ok := b.(map[string]tree)
		return ok && maps.EqualFunc(a, b, equal)
	case []tree:
		b, ok := b.([]tree)
		return ok && slices.EqualFunc(a, b, equal)
	case []string:
		b, ok := b.([]string)
		return ok && slices.Equal(a, b)
	case hiddenValue:
		b, ok := b.(hiddenValue)
		return ok && equal(a.value, b.value)
	}
	return a == b
}

// partsOf returns nil unless the values have parts of the same kind.
func partsOf(before, after tree) iter.Seq[part] {
	if b, a, ok := both[map[string]tree](before, after); ok && len(b)+len(a) > 0 {
		return fields(b, a)
	}
	if b, a, ok := both[[]tree](before, after); ok && len(b)+len(a) > 0 {
		return elements(b, a)
	}
	return nil
}

// both reports whether each side is a T, or is missing and counts as an empty one.
func both[T any](before, after tree) (b, a T, ok bool) {
	b, wasT := before.(T)
	a, isT := after.(T)
	return b, a, (wasT || before == missing{}) && (isT || after == missing{})
}

func isPlainKey(key string) bool {
	return key != "" && !strings.ContainsFunc(key, func(r rune) bool {
		return r > unicode.MaxASCII || r != '-' && r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
}

// fields leaves out those that are surely equal.
func fields(before, after map[string]tree) iter.Seq[part] {
	var keys []string
	for key, value := range before {
		if !surelyEqual(value, lookUp(after, key)) {
			keys = append(keys, key)
		}
	}
	for key := range after {
		if _, had := before[key]; !had {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return func(yield func(part) bool) {
		for _, key := range keys {
			step := "." + key
			if !isPlainKey(key) {
				step = "[" + strconv.Quote(key) + "]"
			}
			if !yield(part{step, lookUp(before, key), lookUp(after, key)}) {
				return
			}
		}
	}
}

func lookUp(m map[string]tree, key string) tree {
	if value, ok := m[key]; ok {
		return value
	}
	return missing{}
}

func elements(before, after []tree) iter.Seq[part] {
	for _, field := range listKeys {
		b, wasKeyed := keyBy(field, before)
		a, isKeyed := keyBy(field, after)
		if wasKeyed && isKeyed {
			return keyedElements(field, b, a)
		}
	}
	// Without the trimming, one removal would show as a change to all that follow.
	skipped, before, after := trimCommon(before, after)
	return func(yield func(part) bool) {
		for i := range max(len(before), len(after)) {
			if !yield(part{"[" + strconv.Itoa(skipped+i) + "]", at(before, i), at(after, i)}) {
				return
			}
		}
	}
}

func at(list []tree, i int) tree {
	if i < len(list) {
		return list[i]
	}
	return missing{}
}

// trimCommon drops the start and the end that the lists share, and says how long
// the start was.
func trimCommon[T any](a, b []T) (skipped int, restOfA, restOfB []T) {
	for len(a) > 0 && len(b) > 0 && equal(a[0], b[0]) {
		skipped, a, b = skipped+1, a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && equal(a[len(a)-1], b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return skipped, a, b
}

// A keyedList's elements each have a key of their own.
type keyedList struct {
	keys     []string
	elements map[string]tree
}

func keyBy(field string, list []tree) (keyedList, bool) {
	keyed := keyedList{elements: map[string]tree{}}
	for _, element := range list {
		fields, _ := open(element).(map[string]tree)
		key, ok := open(fields[field]).(string)
		if !ok || keyed.elements[key] != nil {
			return keyedList{}, false
		}
		keyed.keys = append(keyed.keys, key)
		keyed.elements[key] = element
	}
	return keyed, true
}

// split returns the keys that other has too, and those that it has not.
func (l keyedList) split(other keyedList) (shared, own []string) {
	for _, key := range l.keys {
		if other.elements[key] != nil {
			shared = append(shared, key)
		} else {
			own = append(own, key)
		}
	}
	return shared, own
}

func keyedElements(field string, before, after keyedList) iter.Seq[part] {
	oldOrder, removed := before.split(after)
	newOrder, _ := after.split(before)
	return func(yield func(part) bool) {
		if !yield(part{" (order)", oldOrder, newOrder}) { // it matters, as for init containers
			return
		}
		for _, key := range slices.Concat(removed, after.keys) {
			if !yield(part{"[" + field + "=" + key + "]", lookUp(before.elements, key), lookUp(after.elements, key)}) {
				return
			}
		}
	}
}

// formatValue writes a value on one line.
func formatValue(value tree) string { return string(appendValue(nil, value)) }

func appendValue(b []byte, value tree) []byte {
	switch value := open(value).(type) {
	case nil:
		return append(b, "null"...)
	case hiddenValue:
		return append(b, "(hidden)"...)
	case string:
		return strconv.AppendQuote(b, value)
	case []string:
		return fmt.Appendf(b, "%q", value)
	case map[string]tree:
		b = append(b, '{')
		for i, key := range slices.Sorted(maps.Keys(value)) {
			if i > 0 {
				b = append(b, ", "...)
			}
			b = appendValue(append(appendValue(b, key), ": "...), value[key])
		}
		return append(b, '}')
	case []tree:
		b = append(b, '[')
		for i, element := range value {
			if i > 0 {
				b = append(b, ", "...)
			}
			b = appendValue(b, element)
		}
		return append(b, ']')
	default:
		return fmt.Append(b, value)
	}
}
