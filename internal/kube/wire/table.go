package wire

import (
	"bytes"

	"k8s.io/apimachinery/pkg/watch"
)

// A Table is the server's rendering of objects for kubectl. Each row carries its
// object's metadata, so a row is read as an object, with the row for its body.

func isTable(o *Object) bool {
	return string(o.Kind) == "Table" && bytes.HasPrefix(o.APIVersion, []byte("meta.k8s.io/"))
}

// keepColumns remembers the definitions, which a watch sends only once. See
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/endpoints/handlers/response.go#L92
func (j *jsonReader) keepColumns(value []byte) {
	if bytes.HasPrefix(value, []byte("[")) {
		j.columns = bytes.Clone(oneLine(value))
	}
}

// openTable replaces a watch event's Table with its one row. A bookmark may have
// none.
func (j *jsonReader) openTable(o *Object, typ watch.EventType) error {
	j.keepColumns(member(o.Body, "columnDefinitions"))
	rows := scanner{data: member(o.Body, "rows")}
	var row span
	var count int
	rows.each(0, '[', ']', func(i int) int { count++; return rows.span(i, &row) })
	if count > 1 || count == 0 && (typ != watch.Bookmark || !isA('[', rows.data)) {
		return malformed("an event has a Table of %d rows", count)
	}
	if row != (span{}) {
		j.identifyRow(o, rows.bytes(row))
	}
	return nil
}

// identifyRow leaves o with the Table's own apiVersion and kind.
func (j *jsonReader) identifyRow(o *Object, row []byte) {
	inner := scanner{data: member(row, "object")}
	var parts outline
	if inner.outline(0, &parts); inner.err != nil {
		parts = outline{}
	}
	identity := inner.object(&parts)
	identity.Body, identity.APIVersion, identity.Kind, identity.Columns = row, o.APIVersion, o.Kind, j.columns
	if *o = identity; o.Columns == nil {
		o.Columns = []byte("null")
	}
}
