package inject

import (
	"slices"
)

// An object is a mapping of a manifest. It has no Go type, since a manifest may have fields
// that are newer than this program, and values that a later step fills in.
type object = map[string]any

// get returns the value at a path, or zero if there is none of that type.
func get[T any](o object, path ...string) T {
	var value any = o
	for _, key := range path {
		o, _ = value.(object)
		value = o[key]
	}
	typed, _ := value.(T)
	return typed
}

// items returns the items of the list at a path that have a type.
func items[T any](o object, path ...string) (found []T) {
	for _, item := range get[[]any](o, path...) {
		if typed, ok := item.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

// named returns the first of the objects with a name, or nil.
func named(objects []object, name string) object {
	if i := slices.IndexFunc(objects, func(o object) bool { return o["name"] == name }); i >= 0 {
		return objects[i]
	}
	return nil
}

// child returns the object under a key, which it adds if there is none.
func child(o object, key string) object {
	if get[object](o, key) == nil {
		o[key] = object{}
	}
	return get[object](o, key)
}

func addFirst(o object, key string, added ...any) { o[key] = append(added, get[[]any](o, key)...) }

func addLast(o object, key string, added ...any) { o[key] = append(get[[]any](o, key), added...) }

// removeItems takes items out of the list under a key, and the key with the last of them.
func removeItems[T any](o object, key string, match func(T) bool) {
	all := get[[]any](o, key)
	left := slices.DeleteFunc(all, func(item any) bool {
		typed, ok := item.(T)
		return ok && match(typed)
	})
	switch len(left) {
	case len(all):
	case 0:
		delete(o, key)
	default:
		o[key] = left
	}
}

func hasName(names ...string) func(object) bool {
	return func(o object) bool { return slices.Contains(names, get[string](o, "name")) }
}

func hasEntries(value any) bool {
	o, _ := value.(object)
	list, _ := value.([]any)
	return len(o)+len(list) > 0
}

// removeKey deletes the key at a path, and each object on the way that is then empty.
func removeKey(o object, path ...string) {
	if len(path) > 1 {
		inner := get[object](o, path[0])
		if removeKey(inner, path[1:]...); len(inner) > 0 {
			return
		}
	}
	delete(o, path[0])
}
