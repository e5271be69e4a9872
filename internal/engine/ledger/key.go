package ledger

import (
	"bytes"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// AppendKey appends the key of a name, which is the same in every encoding.
func AppendKey[S string | []byte](b []byte, namespace, name S) []byte {
	return wire.AppendUTF8(append(append(b, namespace...), '/'), []byte(name))
}

// KeyOf returns the key of an object, in buf if there is room. That is the key of
// its name, unless another object may have the same: then the first keeps it, and
// the others add their UID.
func (l *Ledger) KeyOf(buf []byte, o *wire.Object) []byte {
	key := AppendKey(buf[:0], o.Namespace, o.Name)
	if !wire.Ambiguous(o.Name) {
		return key
	}
	own := append(append(key, '/'), o.UID...)
	_, exists := l.Get(own)
	if first, taken := l.Get(key); exists || taken && first.UID != ParseUID(o.UID) {
		return own
	}
	return key
}

// SplitKey returns the namespace and the name in a key.
func SplitKey(key []byte) (namespace, name []byte) {
	namespace, name, _ = bytes.Cut(key, []byte{'/'})
	if shared, _, found := bytes.Cut(name, []byte{'/'}); found && wire.Ambiguous(shared) {
		name = shared
	}
	return namespace, name
}
