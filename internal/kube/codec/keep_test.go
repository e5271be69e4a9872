package codec

import (
	"reflect"
	"testing"
)

func TestFieldsChangeWithWhatATypeCanHold(t *testing.T) {
	seen := map[string]reflect.Type{}
	for _, field := range typeOf(new(string), new(int), new([]string), new(map[string]string), new(Inner), new(Rival), new(Raw), new(Node), new(struct{})) {
		for _, tag := range []string{"a", "b"} {
			d, _ := decoderFor(holding(field, tag))
			if other, ok := seen[d.Fields()]; ok {
				t.Errorf("%v and %v have the same name", field, other)
			}
			seen[d.Fields()] = field
		}
	}
	inner, _ := decoderFor(reflect.TypeFor[Inner]())
	if outer, _ := decoderFor(reflect.TypeFor[Outer]()); inner.Fields() != outer.Fields() {
		t.Error("embedding a struct has changed the name")
	}
}
