// Package output owns the formats in which events are printed, one to a file,
// and the escaping that keeps text from the cluster harmless on a terminal.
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

// A Printer writes each event at once, in a single write, and returns the
// writer's error unwrapped. It is not for concurrent use.
type Printer interface {
	Print(e *Event) error
}

// Options tells a format what it cannot learn from the first event.
type Options struct {
	// SeveralResources and SeveralNamespaces say that the events may differ in
	// these, so that a name alone does not identify an object.
	SeveralResources  bool
	SeveralNamespaces bool

	// Logger is told what the format has no place for.
	Logger *slog.Logger
}

var formats = []struct {
	name string
	new  func(io.Writer, Options) Printer
}{
	{"table", newTable},
	{"json", newJSONLines},
	{"name", newNames},
}

// Formats lists the formats, as a flag's help would: "table|json|name".
func Formats() string {
	names := make([]string, len(formats))
	for i, f := range formats {
		names[i] = f.name
	}
	return strings.Join(names, "|")
}

// New returns a printer that writes the named format to w.
func New(format string, w io.Writer, opts Options) (Printer, error) {
	for _, f := range formats {
		if f.name == format {
			return f.new(w, opts), nil
		}
	}
	return nil, fmt.Errorf("unknown format %q: choose from %s", format, Formats())
}
