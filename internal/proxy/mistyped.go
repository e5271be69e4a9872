package proxy

import (
	"bytes"
	"io"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// One object that does not decode fails a typed client's whole list, for ever. So the client
// gets it without the field of the wrong type. Leaving the object out would look like a deletion.

// isMistyped reports, and logs, an object that needs that.
func (h *Healer) isMistyped(c *clientRequest, o *wire.Object) bool {
	if !o.Mistyped() {
		return false
	}
	h.typeWarnings.Do(func() {
		h.config.Logger.Warn("dropping a field of the wrong type from an object's metadata", "stream", c.name(), "namespace", string(o.Namespace), "name", string(o.Name))
	})
	return true
}

// dropMistyped mends a list that is held whole.
func (l *clientList) dropMistyped() error {
	header := l.response.Header
	content, err := api.Uncompressed(bytes.NewReader(bytes.Join(l.pieces, nil)), header)
	if err != nil {
		return err
	}
	list, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	header.Del("Content-Encoding")
	header.Del("Content-Length")
	l.reset()
	l.add(wire.DropMistypedInList(list, l.response.Format))
	return nil
}
