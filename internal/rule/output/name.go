package output

import (
	"io"
	"log/slog"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/escape"
)

// names prints what kubectl's -o name prints: "deployment.apps/web". Every line
// must be valid input for kubectl, so all else goes to the log.
type names struct {
	w     io.Writer
	log   *slog.Logger
	kinds map[schema.GroupVersionResource]string
}

func (p *names) Print(e *Event) error {
	if e.Type == steadywatch.Synced {
		logSynced(p.log, e)
		return nil
	}
	name := p.kind(e) + "/" + e.Name
	if e.Err != nil {
		p.log.Warn("object does not decode", "object", wire.Shorten(name), "namespace", e.Namespace, "error", e.Err)
	}
	_, err := io.WriteString(p.w, escape.Control(name)+"\n")
	return err
}

// kind reads one body for each resource, and remembers the answer.
func (p *names) kind(e *Event) string {
	if kind, ok := p.kinds[e.Resource]; ok {
		return kind
	}
	var kind string
	c := wire.NewCursor(*e.Object)
	c.Each(func(name string) {
		if name == "kind" {
			kind = c.Text()
		} else {
			c.Raw()
		}
	})
	if kind == "" {
		return e.Resource.GroupResource().String() // kubectl accepts this form too
	}
	kind = schema.GroupKind{Group: e.Resource.Group, Kind: strings.ToLower(kind)}.String()
	p.kinds[e.Resource] = kind
	return kind
}
