package expr

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// equal is [types.Equal], and spends only up to the first difference.
func (b *budget) equal(x, y ref.Val) ref.Val {
	b.spend(elementCost + min(length(x), length(y)))
	switch x := x.(type) {
	case types.String, types.Bytes:
	case traits.Mapper:
		y, ok := y.(traits.Mapper)
		if !ok || count(x) != count(y) {
			return types.False
		}
		for key := range elements(x) {
			b.spend(entryCost + length(key))
			if other, found := y.Find(key); !found || b.equal(x.Get(key), other) == types.False {
				return types.False
			}
		}
		return types.True
	case traits.Lister:
		y, ok := y.(traits.Lister)
		if !ok || count(x) != count(y) {
			return types.False
		}
		for i := range types.Int(count(x)) {
			if b.equal(x.Get(i), y.Get(i)) == types.False {
				return types.False
			}
		}
		return types.True
	case fmt.Stringer:
		b.read(x.(ref.Val))
		b.read(y)
	}
	return types.Equal(x, y)
}

// equalVersions is equal for one field in two versions of an object. Most of it has not
// changed, so it compares text first, and makes values only of what differs.
func (b *budget) equalVersions(x, y ref.Val) ref.Val {
	first, ok := x.(*object)
	second, also := y.(*object)
	if !ok || !also {
		return b.equal(x, y)
	}
	return types.Bool(b.equalJSON(first.whole(), second.whole(), 0))
}

func (b *budget) equalJSON(x, y lazyjson.Value, depth int) bool {
	const maxDepth = 64 // Each level compares the same text again.
	if len(x.Raw()) == len(y.Raw()) {
		if b.spend(int64(len(x.Raw()) / 32)); bytes.Equal(x.Raw(), y.Raw()) {
			return true
		}
	}
	if kind := x.Kind(); kind != y.Kind() || kind != '{' && kind != '[' || depth == maxDepth {
		return b.equal(decode(x), decode(y)) != types.False
	}
	var buffers [2][8]lazyjson.Member
	xs, ys := x.AppendMembers(buffers[0][:0]), y.AppendMembers(buffers[1][:0])
	b.spend(elementCost*int64(len(xs)+len(ys)) + int64(len(x.Raw())+len(y.Raw()))/32)
	if x.Kind() == '{' && (len(xs) > fewFields || !sameNames(xs, ys) || !distinctNames(xs)) { // Mostly they need no sorting.
		xs, ys = x.Parts(xs), y.Parts(ys)
	}
	equal := sameNames(xs, ys)
	for i := 0; equal && i < len(xs); i++ {
		equal = b.equalJSON(xs[i].Value, ys[i].Value, depth+1)
	}
	return equal
}

func sameNames(xs, ys []lazyjson.Member) bool {
	return slices.EqualFunc(xs, ys, func(x, y lazyjson.Member) bool { return bytes.Equal(x.Name, y.Name) })
}

func distinctNames(members []lazyjson.Member) bool {
	for i := range members {
		for k := range i {
			if bytes.Equal(members[i].Name, members[k].Name) {
				return false
			}
		}
	}
	return true
}
