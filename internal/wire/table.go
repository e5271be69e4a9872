package wire

import "bytes"

// A Table is the server's rendering of objects for kubectl. Each row carries its
// object's metadata, so a row is read as an object, with the row for its body.

func isTable(o *Object) bool {
	return string(o.Kind) == "Table" && bytes.HasPrefix(o.APIVersion, []byte("meta.k8s.io/"))
}

// keepColumns remembers the definitions, which a watch sends only once.
func (j *jsonReader) keepColumns(value []byte) error {
	if len(value) == 0 || value[0] != '[' {
		return nil
	}
	columns, err := oneLine(value)
	j.columns = bytes.Clone(columns)
	return err
}

// openTable replaces a watch event's Table with its one row.
func (j *jsonReader) openTable(o *Object) error {
	if err := j.keepColumns(whole(member(o.Body, "columnDefinitions"))); err != nil {
		return err
	}
	if rows := member(o.Body, "rows"); len(rows) > 0 && rows[0] == '[' {
		if row := skipSpace(rows[1:]); row[0] == '{' {
			j.identifyRow(o, whole(row))
		}
	}
	return nil
}

// identifyRow leaves o with the Table's own apiVersion and kind.
func (j *jsonReader) identifyRow(o *Object, row []byte) {
	*o = Object{Body: row, APIVersion: o.APIVersion, Kind: o.Kind, Columns: j.columns}
	if o.Columns == nil {
		o.Columns = []byte("null")
	}
	identifyJSON(o, member(member(row, "object"), "metadata"))
}
