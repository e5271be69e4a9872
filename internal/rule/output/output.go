// Package output owns the formats in which events are printed, one to a file.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
)

// Event is an event whose bodies are each one line of valid JSON.
type Event = steadywatch.Event[json.RawMessage]

// A Printer writes each event at once, in a single write unless a template makes
// it many times larger, and returns the writer's error unwrapped. It is not for
// concurrent use.
type Printer interface {
	Print(e *Event) error
}

// Options tells a format what it cannot learn from the first event.
type Options struct {
	// SeveralResources and SeveralNamespaces say that the events may differ in
	// these, so that a name alone does not identify an object.
	SeveralResources  bool
	SeveralNamespaces bool

	// Terminal escapes control characters in the formats for programs too. Those for people always do.
	Terminal bool

	// Color lets a format use colour. See [ColorOn].
	Color bool

	// Logger is told what the format has no place for.
	Logger *slog.Logger
}

// Formats lists the formats, as a flag's help would.
const Formats = "table|json|name|diff|jsonpath=TEMPLATE"

// NeedsObjects reports whether the format reads an event's previous body, which
// only [steadywatch.Options.KeepObjects] provides.
func NeedsObjects(format string) bool { return format == "diff" }

// New returns a printer that writes the named format to w.
func New(format string, w io.Writer, opts Options) (Printer, error) {
	switch format {
	case "table":
		return &table{w: w, opts: opts}, nil
	case "json":
		return newJSONLines(w, opts), nil
	case "name":
		return &names{w: w, log: opts.Logger, kinds: map[schema.GroupVersionResource]string{}}, nil
	case "diff":
		return &diff{w: w, color: opts.Color}, nil
	}
	if name, template, _ := strings.Cut(format, "="); name == "jsonpath" {
		return newJSONPath(w, template, opts)
	}
	return nil, fmt.Errorf("unknown format %q: choose from %s", format, Formats)
}

// logSynced is for the formats that have no place for a Synced event.
func logSynced(log *slog.Logger, e *Event) {
	log.Info("caught up", "resource", e.Resource.GroupResource().String(), "namespace", e.Namespace)
}
