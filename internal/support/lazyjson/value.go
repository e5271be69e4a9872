// Package lazyjson reads parts of a body, and writes them again with their members in order.
//
// Package wire has validated every body, so this one only finds where each object and array
// ends, and then jumps over what is not wanted. Of text that is not JSON it makes nonsense,
// but never a panic.
package lazyjson

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
)

// A Value is a part of a body. The zero Value is one that is absent.
type Value struct {
	raw   []byte
	nests []nest // those inside it, in the order of [Body]
}

// Raw returns the value as it is written.
func (v Value) Raw() []byte { return v.raw }

// Kind returns the first byte, or 0 if the value is absent.
func (v Value) Kind() byte { return at(v.raw, 0) }

// Text returns the content of a string, which may share the body's memory, and nil for any other value.
func (v Value) Text() []byte {
	if v.Kind() != '"' {
		return nil
	}
	text, _ := unquote(v.raw, 0)
	return text
}

// Scalar returns a string, int64, float64 or bool, as Kubernetes' decoder does, and otherwise nil.
func (v Value) Scalar() any {
	switch v.Kind() {
	case 0, '{', '[', 'n':
		return nil
	case '"':
		return string(v.Text())
	case 't', 'f':
		return v.Kind() == 't'
	}
	if whole, err := strconv.ParseInt(string(v.raw), 10, 64); err == nil {
		return whole
	}
	float, _ := strconv.ParseFloat(string(v.raw), 64) // The syntax is valid, and too large is infinite.
	return float
}

// hasMembers is true of an object, and of the tail of a [Body].
func (v Value) hasMembers() bool { return v.Kind() == '{' || v.Kind() == ',' }

// All yields the members of an object, or with no name the elements of an array.
func (v Value) All() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		named := v.hasMembers()
		if !named && v.Kind() != '[' {
			return
		}
		b, nests := v.raw, v.nests
		for i := space(b, 1); ; i = space(b, i+1) {
			var name []byte
			if named && at(b, i) == '"' {
				name, i = unquote(b, i)
				i = space(b, space(b, i)+1)
			}
			var child Value
			var end int
			switch {
			case !opens(at(b, i)):
				end = scalarEnd(b, i)
			case shuts(at(b, i+1)):
				end = i + 2
			case len(nests) > 0:
				own := len(nests) - 1
				after := own - int(nests[own].inner)
				end, child.nests, nests = min(i+int(nests[own].size), len(b)), nests[after:own], nests[:after]
			}
			if end <= i {
				return
			}
			child.raw = b[i:end:end]
			if i = space(b, end); !yield(name, child) || at(b, i) != ',' {
				return
			}
		}
	}
}

// Get returns the last member of that name.
func (v Value) Get(name string) (found Value) {
	if v.hasMembers() {
		for n, member := range v.All() {
			if string(n) == name {
				found = member
			}
		}
	}
	return found
}

// A Member is a part of an object, or with no name of an array.
type Member struct {
	Name []byte
	Value
}

// AppendMembers appends the parts of v, as they are written.
func (v Value) AppendMembers(members []Member) []Member {
	for name, value := range v.All() {
		members = append(members, Member{name, value})
	}
	return members
}

// Parts returns an array's elements, or an object's members after [SortByName]. It may use buffer.
func (v Value) Parts(buffer []Member) []Member {
	parts := v.AppendMembers(buffer[:0])
	if v.Kind() == '[' {
		return parts
	}
	return SortByName(parts, func(m Member) []byte { return m.Name })
}

// SortByName sorts the members of an object. Of those with one name, it keeps the last.
func SortByName[M any](members []M, name func(M) []byte) []M {
	compare := func(a, b M) int { return bytes.Compare(name(a), name(b)) }
	for i := 1; i < len(members); i++ {
		if compare(members[i-1], members[i]) >= 0 {
			slices.Reverse(members)
			slices.SortStableFunc(members, compare)
			return slices.CompactFunc(members, func(a, b M) bool { return compare(a, b) == 0 })
		}
	}
	return members
}
