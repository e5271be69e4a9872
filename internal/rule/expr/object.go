package expr

import (
	"reflect"
	"slices"
	"sort"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// An object is a JSON object as a CEL map. It decodes only the members that are
// read, since most expressions read a field or two of a large object.
type object struct {
	json   lazyjson.Value
	fields []field // nil until one is read
	sorted bool    // and of those with one name, only the last is left

	// Until all of a body is needed, its object has no json, and only the fields that were asked for.
	body *lazyjson.Body
}

type field struct {
	name []byte
	part
}

// fewFields are quicker to search one by one than to sort.
const fewFields = 24

func (o *object) whole() lazyjson.Value {
	if o.body != nil {
		*o = object{json: o.body.Whole()}
	}
	return o.json
}

func (o *object) load() []field {
	if o.whole(); o.fields == nil {
		fields := make([]field, 0, fewFields) // on the stack
		for name, value := range o.json.All() {
			fields = append(fields, field{name, part{json: value}})
		}
		o.fields = append(make([]field, 0, len(fields)), fields...)
	}
	return o.fields
}

func (o *object) inOrder() []field {
	if !o.sorted {
		o.fields, o.sorted = lazyjson.SortByName(o.load(), func(f field) []byte { return f.name }), true
	}
	return o.fields
}

// Find implements [traits.Mapper].
func (o *object) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	if o.body != nil && len(o.fields) < fewFields {
		return o.findInBody(string(name))
	}
	fields := o.load()
	if len(fields) > fewFields {
		fields = o.inOrder()
		i := sort.Search(len(fields), func(i int) bool { return string(fields[i].name) >= string(name) })
		fields = fields[i:min(i+1, len(fields))]
	}
	for i := range slices.Backward(fields) {
		if string(fields[i].name) == string(name) {
			return fields[i].value(), true
		}
	}
	return nil, false
}

func (o *object) findInBody(name string) (ref.Val, bool) {
	i := slices.IndexFunc(o.fields, func(f field) bool { return string(f.name) == name })
	if i < 0 {
		i, o.fields = len(o.fields), append(o.fields, field{[]byte(name), part{json: o.body.Get(name)}})
	}
	if o.fields[i].json.Kind() == 0 {
		return nil, false
	}
	return o.fields[i].value(), true
}

// Get implements [traits.Indexer].
func (o *object) Get(key ref.Val) ref.Val {
	if value, found := o.Find(key); found {
		return value
	}
	return types.NewErr("%v: %v", errAbsent, key)
}

// Contains implements [traits.Container].
func (o *object) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

// Iterator implements [traits.Iterable].
func (o *object) Iterator() traits.Iterator { return &keyIterator{fields: o.inOrder()} }

// Size implements [traits.Sizer].
func (o *object) Size() ref.Val { return types.Int(len(o.inOrder())) }

// IsZeroValue implements [traits.Zeroer].
func (o *object) IsZeroValue() bool { return len(o.load()) == 0 }

// Type implements [ref.Val].
func (*object) Type() ref.Type { return types.MapType }

// Value implements [ref.Val]. An object has no other form in Go.
func (o *object) Value() any { return o }

// Equal implements [ref.Val].
func (o *object) Equal(other ref.Val) ref.Val {
	m, ok := other.(traits.Mapper)
	if !ok || count(m) != count(o) {
		return types.False
	}
	for key := range elements(o) {
		if value, found := m.Find(key); !found || types.Equal(o.Get(key), value) == types.False {
			return types.False
		}
	}
	return types.True
}

// ConvertToType implements [ref.Val].
func (o *object) ConvertToType(to ref.Type) ref.Val {
	if to == types.MapType {
		return o
	}
	return types.NewStringInterfaceMap(partAdapter{}, nil).ConvertToType(to)
}

// ConvertToNative implements [ref.Val].
func (o *object) ConvertToNative(to reflect.Type) (any, error) {
	parts := make(map[string]any, len(o.inOrder()))
	for i, f := range o.fields {
		parts[string(f.name)] = &o.fields[i].part
	}
	return types.NewStringInterfaceMap(partAdapter{}, parts).ConvertToNative(to)
}

type keyIterator struct {
	ref.Val // An iterator is never used as a value.
	fields  []field
}

func (it *keyIterator) HasNext() ref.Val { return types.Bool(len(it.fields) > 0) }

func (it *keyIterator) Next() ref.Val {
	name := it.fields[0].name
	it.fields = it.fields[1:]
	return types.String(name)
}
