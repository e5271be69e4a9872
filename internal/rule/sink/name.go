package sink

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// abbreviate replaces a name that is too long for its place: its start, "%~"
// and its hash. No object's name has a "%", so it is never confused with another, as
// a name that was only cut, or left out, could be.
func abbreviate(name string) string {
	const kept = 128
	return fmt.Sprintf("%s%%~%x", strings.ToValidUTF8(name[:min(len(name), kept)], ""), sha256.Sum256([]byte(name)))
}

// describe names an event in an error.
func describe(e *output.Event) string {
	return string(e.Type) + " " + wire.Shorten(path.Join(e.Resource.GroupResource().String(), e.Namespace, e.Name))
}
