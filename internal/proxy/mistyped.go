package proxy

import (
	"io"
	"net"
	"slices"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// One object that does not decode fails a typed client's whole list, for ever. So the client
// gets it without the field of the wrong type. Leaving the object out would look like a deletion.

// isMistyped reports whether o is such an object, and logs it.
func (h *Healer) isMistyped(c *clientRequest, o *wire.Object) bool {
	if !o.Mistyped() {
		return false
	}
	h.typeWarnings.Do(func() {
		h.config.Logger.Warn("dropping a field of the wrong type from an object's metadata", "stream", c.name(), "namespace", string(o.Namespace), "name", string(o.Name))
	})
	return true
}

// dropMistyped mends a list that is held whole, if there is room to unpack it.
func (l *clientList) dropMistyped() error {
	content, err := l.unpack()
	if err != nil {
		return err
	}
	size, err := io.Copy(io.Discard, content)
	if err != nil {
		return err
	}
	needed := 2 * size // the list, and the mended one
	defer l.store.hold(-needed)
	if !l.store.hold(needed) && size > smallAnswer {
		return nil
	}
	if content, err = l.unpack(); err != nil {
		return err
	}
	list := make([]byte, size)
	if _, err := io.ReadFull(content, list); err != nil {
		return err
	}
	l.response.Header.Del("Content-Encoding")
	l.response.Header.Del("Content-Length")
	l.reset()
	l.add(wire.DropMistypedInList(list, l.response.Format))
	return nil
}

func (l *clientList) unpack() (io.Reader, error) {
	pieces := net.Buffers(slices.Clone(l.pieces)) // Reading empties the slice.
	return api.Uncompressed(&pieces, l.response.Header)
}
