package output

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
)

// A tree is decoded JSON, whose shape no type can know, or one of the two below.
type tree = any

type (
	// missing stands where one side has no value.
	missing struct{}

	// concealed is compared, and never shown.
	concealed struct{ value tree }
)

// A change is one field's.
type change struct {
	path          string
	before, after tree
}

// listKeys are the fields by which Kubernetes' lists usually tell their elements apart.
var listKeys = []string{"name", "type"}

// deepestPath is how many levels are told apart. Each compares all below it once
// more, and a custom resource may have thousands.
const deepestPath = 32

// compare returns the differences at and under path, which has depth steps. What
// one side lacks is listed field by field.
func compare(path string, depth int, before, after tree) []change {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	if depth == deepestPath {
		return []change{{path, before, after}}
	}
	if b, a, ok := both[map[string]tree](before, after); ok && len(b)+len(a) > 0 {
		return compareMaps(path, depth+1, b, a)
	}
	if b, a, ok := both[[]tree](before, after); ok && len(b)+len(a) > 0 {
		return compareLists(path, depth+1, b, a)
	}
	return []change{{path, before, after}}
}

// both reports whether each side is a T, or is missing and counts as an empty one.
func both[T any](before, after tree) (b, a T, ok bool) {
	b, wasT := before.(T)
	a, isT := after.(T)
	return b, a, (wasT || before == missing{}) && (isT || after == missing{})
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

func compareMaps(path string, depth int, before, after map[string]tree) (changes []change) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		step := "." + key
		if !plainKey.MatchString(key) {
			step = "[" + strconv.Quote(key) + "]"
		} else if path == "" {
			step = key
		}
		changes = append(changes, compare(path+step, depth, lookUp(before, key), lookUp(after, key))...)
	}
	return changes
}

func lookUp(m map[string]tree, key string) tree {
	if value, ok := m[key]; ok {
		return value
	}
	return missing{}
}

func compareLists(path string, depth int, before, after []tree) (changes []change) {
	for _, field := range listKeys {
		b, wasKeyed := keyBy(field, before)
		a, isKeyed := keyBy(field, after)
		if wasKeyed && isKeyed {
			return compareKeyed(path, field, depth, b, a)
		}
	}
	// Without the trimming, one removal would show as a change to all that follow.
	skipped, before, after := trimCommon(before, after)
	for i := range max(len(before), len(after)) {
		changes = append(changes, compare(fmt.Sprintf("%s[%d]", path, skipped+i), depth, at(before, i), at(after, i))...)
	}
	return changes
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
	for len(a) > 0 && len(b) > 0 && reflect.DeepEqual(a[0], b[0]) {
		skipped, a, b = skipped+1, a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && reflect.DeepEqual(a[len(a)-1], b[len(b)-1]) {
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
		fields, _ := element.(map[string]tree)
		key, ok := fields[field].(string)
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

func compareKeyed(path, field string, depth int, before, after keyedList) (changes []change) {
	oldOrder, removed := before.split(after)
	newOrder, _ := after.split(before)
	if !slices.Equal(oldOrder, newOrder) { // it matters, as for init containers
		changes = append(changes, change{path + " (order)", oldOrder, newOrder})
	}
	for _, key := range slices.Concat(removed, after.keys) {
		element := fmt.Sprintf("%s[%s=%s]", path, field, key)
		changes = append(changes, compare(element, depth, lookUp(before.elements, key), lookUp(after.elements, key))...)
	}
	return changes
}

// spell writes a value on one line. Only a change of type, or one at deepestPath,
// gets here with a map or a list that is not empty.
func spell(value tree) string { return string(appendSpelled(nil, value)) }

func appendSpelled(b []byte, value tree) []byte {
	switch value := value.(type) {
	case nil:
		return append(b, "null"...)
	case concealed:
		return append(b, "(hidden)"...)
	case string, []string:
		return fmt.Appendf(b, "%q", value)
	case map[string]tree:
		b = append(b, '{')
		for i, key := range slices.Sorted(maps.Keys(value)) {
			if i > 0 {
				b = append(b, ", "...)
			}
			b = appendSpelled(append(appendSpelled(b, key), ": "...), value[key])
		}
		return append(b, '}')
	case []tree:
		b = append(b, '[')
		for i, element := range value {
			if i > 0 {
				b = append(b, ", "...)
			}
			b = appendSpelled(b, element)
		}
		return append(b, ']')
	default:
		return fmt.Append(b, value)
	}
}
