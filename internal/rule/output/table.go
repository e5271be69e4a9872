package output

import (
	"bytes"
	"cmp"
	"io"
	"time"
	"unicode/utf8"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/support/escape"
)

const (
	columnGap = 2

	// maxColumnWidth holds the longest name of most resources. A longer cell shifts
	// its own row, and not all that follow.
	maxColumnWidth = 253
)

// table prints a row for each event. It cannot wait for later rows to measure
// them, so a column starts at a likely width and only ever grows.
type table struct {
	w       io.Writer
	opts    Options
	columns []column
	buf     []byte
}

type column struct {
	title string
	width int
	cell  func(*Event) string
}

func (t *table) Print(e *Event) error {
	first := t.columns == nil
	if first {
		t.columns = columnsFor(e, t.opts)
	}
	titles := make([]string, len(t.columns))
	cells := make([]string, len(t.columns))
	for i := range t.columns {
		c := &t.columns[i]
		titles[i], cells[i] = c.title, escape.Control(c.cell(e))
		if width := utf8.RuneCountInString(cells[i]); width <= maxColumnWidth {
			c.width = max(c.width, width)
		}
	}
	t.buf = t.buf[:0]
	if first {
		t.appendRow(titles)
	}
	t.appendRow(cells)
	_, err := t.w.Write(t.buf)
	return err
}

func (t *table) appendRow(cells []string) {
	for i, cell := range cells {
		t.buf = append(t.buf, cell...)
		for range columnGap + max(t.columns[i].width-utf8.RuneCountInString(cell), 0) {
			t.buf = append(t.buf, ' ')
		}
	}
	t.buf = append(bytes.TrimRight(t.buf, " "), '\n')
}

func columnsFor(first *Event, opts Options) []column {
	columns := []column{
		{"TIME", len(time.TimeOnly), func(*Event) string { return time.Now().Format(time.TimeOnly) }},
		{"EVENT", len("MODIFIED (inferred)"), eventCell},
	}
	if opts.SeveralResources {
		columns = append(columns, column{"RESOURCE", 16, func(e *Event) string { return e.Resource.GroupResource().String() }})
	}
	clusterScoped := !opts.SeveralResources && first.Name != "" && first.Namespace == ""
	if opts.SeveralNamespaces && !clusterScoped {
		columns = append(columns, column{"NAMESPACE", 15, func(e *Event) string { return cmp.Or(e.Namespace, "-") }})
	}
	return append(columns,
		column{"NAME", 30, func(e *Event) string { return cmp.Or(e.Name, "-") }},
		column{"STATUS", len("STATUS"), statusCell},
	)
}

func eventCell(e *Event) string {
	switch {
	case e.Initial:
		return string(e.Type) + " (initial)"
	case e.Inferred:
		return string(e.Type) + " (inferred)"
	}
	return string(e.Type)
}

func statusCell(e *Event) string {
	switch {
	case e.Err != nil:
		return "error: " + e.Err.Error()
	case e.Type == steadywatch.Synced:
		return ""
	}
	return summarize(*e.Object, e.Type == steadywatch.Deleted)
}
