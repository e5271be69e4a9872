package ledger

import (
	"bytes"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

func TestAKeyMayHaveAnyLength(t *testing.T) {
	var l Ledger
	lengths := []int{1, 127, 128, 1 << 16, 1<<16 + 1, 3 << 20}
	key := func(length int) []byte { return bytes.Repeat([]byte("k"), length) }
	for _, n := range lengths {
		l.Put(key(n), Entry{FilterState: uint64(n)})
	}
	if size, _ := l.Size(); size < 3<<20 {
		t.Errorf("a size of %d leaves out the keys", size)
	}
	l.Delete(key(3 << 20)) // The rest are compacted.
	for i, got := range l.Keys() {
		if e, _ := l.Get(got); len(got) != lengths[i] || e.FilterState != uint64(lengths[i]) {
			t.Errorf("the key of %d bytes has %d, and the filter state %d", lengths[i], len(got), e.FilterState)
		}
	}
	if size, _ := l.Size(); l.Len() != len(lengths)-1 || size > 1<<20 {
		t.Errorf("%d keys and %d bytes are left", l.Len(), size)
	}
}

func TestNamesThatAreEqualInJSONKeepAKeyEach(t *testing.T) {
	var l Ledger
	object := func(name, uid string) *wire.Object {
		return &wire.Object{Namespace: []byte("shop"), Name: []byte(name), UID: []byte(uid)}
	}
	names := []string{"a\xfe\xfe", "a\xff\xff", "a\ufffd\ufffd"}
	keys := map[string][]byte{}
	for _, name := range names {
		keys[name] = l.KeyOf(nil, object(name, "of "+name))
		l.Put(keys[name], Entry{UID: ParseUID([]byte("of " + name))})
	}
	if l.Len() != len(names) {
		t.Fatalf("the keys are %q", l.Keys())
	}
	for _, name := range names { // Each keeps its key when those before it have gone.
		if got := l.KeyOf(nil, object("a\ufffd\ufffd", "of "+name)); !bytes.Equal(got, keys[name]) {
			t.Errorf("%q has the key %q in JSON, and %q in protobuf", name, got, keys[name])
		}
		if namespace, got := SplitKey(keys[name]); string(namespace) != "shop" || string(got) != "a"+strings.Repeat("\ufffd", 2) {
			t.Errorf("%q splits into %q and %q", keys[name], namespace, got)
		}
		l.Delete(keys[name])
	}
}
