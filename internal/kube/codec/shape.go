package codec

import (
	"encoding"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// A shape is the part of a JSON value that a Go type can hold.
type shape struct {
	members map[string]*shape // of a struct
	element *shape            // of a map, a slice or an array
	name    string            // of the kind, or of a type that decodes itself. With neither of the above, all is read.
}

// shapes holds those that have been made, since a type may contain itself.
type shapes map[reflect.Type]*shape

func (made shapes) of(t reflect.Type) *shape {
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	if s := made[t]; s != nil {
		return s
	}
	s := &shape{name: t.Kind().String()}
	made[t] = s
	switch kind := t.Kind(); {
	case decodesItself(t):
		s.name = t.String()
	case kind == reflect.Map, kind == reflect.Slice, kind == reflect.Array:
		s.element = made.of(t.Elem())
	case kind == reflect.Struct:
		s.members = map[string]*shape{}
		made.addMembers(s.members, t)
	}
	return s
}

func decodesItself(t reflect.Type) bool {
	return has[json.Unmarshaler](t) || has[encoding.TextUnmarshaler](t)
}

// validName matches the names that encoding/json takes from a tag.
var validName = regexp.MustCompile(`^[\pL\p{Nd}!#$%&()*+./:;<=>?@\[\]^_{|}~ -]+$`)

// addMembers follows encoding/json: a field hides those of the same name in embedded structs.
func (made shapes) addMembers(members map[string]*shape, t reflect.Type) {
	seen := map[reflect.Type]bool{t: true}
	for level := []reflect.Type{t}; len(level) > 0; {
		var embedded []reflect.Type
		hiding := maps.Clone(members)
		for _, t := range level {
			for f := range t.Fields() {
				name, inner := fieldName(f)
				switch {
				case inner != nil && !seen[inner]:
					seen[inner], embedded = true, append(embedded, inner)
				case name == "" || hiding[name] != nil:
				case members[name] != nil:
					members[name] = &shape{name: "one of several fields"}
				default:
					members[name] = made.of(f.Type)
				}
			}
		}
		level = embedded
	}
}

// fieldName returns the member that a field is decoded from, or the struct whose fields stand in its
// place, or neither.
func fieldName(f reflect.StructField) (name string, embedded reflect.Type) {
	t, tag := f.Type, f.Tag.Get("json")
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	embedsStruct := f.Anonymous && t.Kind() == reflect.Struct
	switch name, _, _ = strings.Cut(tag, ","); {
	case tag == "-", !f.IsExported() && !embedsStruct:
		return "", nil
	case validName.MatchString(name):
		return name, nil
	case embedsStruct:
		return "", t
	}
	return f.Name, nil
}

// describe writes a text that differs for shapes that differ.
func (s *shape) describe(w io.Writer, seen map[*shape]int) {
	if n, ok := seen[s]; ok {
		fmt.Fprint(w, "#", n)
		return
	}
	seen[s] = len(seen)
	fmt.Fprint(w, "(", s.name)
	for _, name := range slices.Sorted(maps.Keys(s.members)) {
		fmt.Fprintf(w, "%q", name)
		s.members[name].describe(w, seen)
	}
	if s.element != nil {
		s.element.describe(w, seen)
	}
	fmt.Fprint(w, ")")
}

// appendPruned copies the cursor's value, without the members that the shape lacks.
func (s *shape) appendPruned(b []byte, c *wire.Cursor) []byte {
	open := c.Peek()
	if s.members == nil && s.element == nil || open != '{' && open != '[' {
		return append(b, c.Raw()...)
	}
	b = append(b, open)
	start := len(b)
	c.Each(func(name string) {
		inner := s.element
		if inner == nil {
			inner = s.members[name]
		}
		if inner == nil {
			c.Raw()
			return
		}
		if len(b) > start {
			b = append(b, ',')
		}
		if open == '{' {
			b, _ = jsontext.AppendQuote(b, name) // Invalid UTF-8 is replaced, as the decoder does.
			b = append(b, ':')
		}
		b = inner.appendPruned(b, c)
	})
	return append(b, open+2) // The closing bracket, for both.
}
