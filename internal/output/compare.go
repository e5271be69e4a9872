package output

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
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

// compare returns the differences at and under path. What one side lacks is
// listed field by field.
func compare(path string, before, after tree) []change {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	if b, a, ok := both[map[string]tree](before, after); ok && len(b)+len(a) > 0 {
		return compareMaps(path, b, a)
	}
	if b, a, ok := both[[]tree](before, after); ok && len(b)+len(a) > 0 {
		return compareLists(path, b, a)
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

func compareMaps(path string, before, after map[string]tree) (changes []change) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		step := "." + key
		if !plainKey.MatchString(key) {
			step = "[" + strconv.Quote(key) + "]"
		} else if path == "" {
			step = key
		}
		changes = append(changes, compare(path+step, lookUp(before, key), lookUp(after, key))...)
	}
	return changes
}

func lookUp(m map[string]tree, key string) tree {
	if value, ok := m[key]; ok {
		return value
	}
	return missing{}
}

func compareLists(path string, before, after []tree) (changes []change) {
	for _, field := range listKeys {
		b, wasKeyed := keyBy(field, before)
		a, isKeyed := keyBy(field, after)
		if wasKeyed && isKeyed {
			return compareKeyed(path, field, b, a)
		}
	}
	// Without the trimming, one removal would show as a change to all that follow.
	skipped, before, after := trimCommon(before, after)
	for i := range max(len(before), len(after)) {
		changes = append(changes, compare(fmt.Sprintf("%s[%d]", path, skipped+i), at(before, i), at(after, i))...)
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

func compareKeyed(path, field string, before, after keyedList) (changes []change) {
	oldOrder, removed := before.split(after)
	newOrder, _ := after.split(before)
	if !slices.Equal(oldOrder, newOrder) { // it matters, as for init containers
		changes = append(changes, change{path + " (order)", oldOrder, newOrder})
	}
	for _, key := range slices.Concat(removed, after.keys) {
		element := fmt.Sprintf("%s[%s=%s]", path, field, key)
		changes = append(changes, compare(element, lookUp(before.elements, key), lookUp(after.elements, key))...)
	}
	return changes
}

// spell writes a value on one line. Only a change of type gets here with a map
// or a list that is not empty.
func spell(value tree) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case concealed:
		return "(hidden)"
	case string, []string:
		return fmt.Sprintf("%q", value)
	case map[string]tree:
		var fields []string
		for _, key := range slices.Sorted(maps.Keys(value)) {
			fields = append(fields, spell(key)+": "+spell(value[key]))
		}
		return "{" + strings.Join(fields, ", ") + "}"
	case []tree:
		var elements []string
		for _, element := range value {
			elements = append(elements, spell(element))
		}
		return "[" + strings.Join(elements, ", ") + "]"
	default:
		return fmt.Sprint(value)
	}
}
