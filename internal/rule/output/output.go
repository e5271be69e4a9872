// Package output owns the formats in which events are printed, one to a file.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"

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

// A constructor gets what follows the "=" of a format that takes a template.
type constructor func(w io.Writer, template string, opts Options) (Printer, error)

func plain(newPrinter func(io.Writer, Options) Printer) constructor {
	return func(w io.Writer, _ string, opts Options) (Printer, error) { return newPrinter(w, opts), nil }
}

const (
	diffFormat     = "diff"
	templateSuffix = "=TEMPLATE"
)

var formats = []struct {
	usage string
	new   constructor
}{
	{"table", plain(newTable)},
	{"json", plain(newJSONLines)},
	{"name", plain(newNames)},
	{diffFormat, plain(newDiff)},
	{"jsonpath" + templateSuffix, newJSONPath},
}

// Formats lists the formats, as a flag's help would: "table|json|…".
func Formats() string {
	usages := make([]string, len(formats))
	for i, f := range formats {
		usages[i] = f.usage
	}
	return strings.Join(usages, "|")
}

// NeedsObjects reports whether the format reads an event's previous body, which
// only [steadywatch.Options.KeepObjects] provides.
func NeedsObjects(format string) bool { return format == diffFormat }

// New returns a printer that writes the named format to w.
func New(format string, w io.Writer, opts Options) (Printer, error) {
	name, template, _ := strings.Cut(format, "=")
	for _, f := range formats {
		if f.usage == format || f.usage == name+templateSuffix {
			return f.new(w, template, opts)
		}
	}
	return nil, fmt.Errorf("unknown format %q: choose from %s", format, Formats())
}

// logSynced is for the formats that have no place for a Synced event.
func logSynced(log *slog.Logger, e *Event) {
	log.Info("caught up", "resource", e.Resource.GroupResource().String(), "namespace", e.Namespace)
}
