package output

import (
	"io"
	"log/slog"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/escape"
	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// names prints what kubectl's -o name prints: "deployment.apps/web". Every line
// must be valid input for kubectl, so all else goes to the log.
type names struct {
	w     io.Writer
	log   *slog.Logger
	kinds map[schema.GroupVersionResource]string
	line  []byte
}

func (p *names) Print(e *Event) error {
	if e.Type == steadywatch.Synced {
		logSynced(p.log, e)
		return nil
	}
	p.line = append(append(append(p.line[:0], p.kind(e)...), '/'), escape.Control(e.Name)...)
	if e.Err != nil {
		p.log.Warn("object does not decode", "object", wire.Shorten(p.kind(e)+"/"+e.Name), "namespace", e.Namespace, "error", e.Err)
	}
	p.line = append(p.line, '\n')
	_, err := p.w.Write(p.line)
	return err
}

// kind reads one body for each resource, and remembers the answer.
func (p *names) kind(e *Event) string {
	if kind, ok := p.kinds[e.Resource]; ok {
		return kind
	}
	kind := string(lazyjson.Of(*e.Object).Get("kind").Text())
	if kind == "" {
		return escape.Control(e.Resource.GroupResource().String()) // kubectl accepts this form too
	}
	kind = escape.Control(schema.GroupKind{Group: e.Resource.Group, Kind: strings.ToLower(kind)}.String())
	p.kinds[e.Resource] = kind
	return kind
}
