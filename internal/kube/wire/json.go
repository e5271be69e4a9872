package wire

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

var errNoObject = malformed("an object is missing")

// jsonReader picks objects out of a stream of JSON, in the pass that validates it.
type jsonReader struct {
	scanner
	typ     metav1.TypeMeta
	scratch []byte
	page    Page   // of a list
	columns []byte // of a Table
	waiting []byte // a list's items, end to end, until it has named their type
}

func newJSONReader(r io.Reader, typ metav1.TypeMeta) *jsonReader {
	return &jsonReader{scanner: scanner{in: &buffer{r: r}}, typ: typ}
}

// outline is where the parts of an object are.
type outline struct {
	body, apiVersion, kind                span
	namespace, name, uid, resourceVersion span
	mistyped                              bool
}

func (s *scanner) outline(i int, o *outline) int {
	*o = outline{}
	if s.at(i) != '{' {
		return s.fail(errNoObject)
	}
	s.depth = 1
	end := s.members(i, func(name []byte, i int) int {
		switch string(name) {
		case "apiVersion":
			return s.span(i, &o.apiVersion)
		case "kind":
			return s.span(i, &o.kind)
		case "metadata":
			// Of a name that comes twice the last counts, as in an Unstructured.
			o.namespace, o.name, o.uid, o.resourceVersion = span{}, span{}, span{}, span{}
			if s.at(i) == '{' {
				return s.outlineMetadata(i, o)
			}
		}
		return s.value(i)
	})
	s.depth, o.body = 0, span{i, end}
	return end
}

func (s *scanner) outlineMetadata(i int, o *outline) int {
	s.depth++
	defer func() { s.depth-- }()
	return s.members(i, func(name []byte, i int) int {
		switch string(name) {
		case "namespace":
			return s.span(i, &o.namespace)
		case "name":
			return s.span(i, &o.name)
		case "uid":
			return s.span(i, &o.uid)
		case "resourceVersion":
			return s.span(i, &o.resourceVersion)
		}
		o.mistyped = o.mistyped || !fitsMetadata(name, s.at(i))
		return s.value(i)
	})
}

// object must not be called before the last read of the frame.
func (s *scanner) object(o *outline) Object {
	return Object{
		Body: oneLine(s.bytes(o.body)), APIVersion: s.text(o.apiVersion), Kind: s.text(o.kind),
		Namespace: s.text(o.namespace), Name: s.text(o.name), UID: s.text(o.uid), ResourceVersion: s.text(o.resourceVersion),
		mistyped: o.mistyped,
	}
}

// oneLine returns a valid value without line breaks, which in JSON are only ever
// white space. The libraries' own compaction does not reach [MaxDepth].
func oneLine(value []byte) []byte {
	if bytes.IndexByte(value, '\n') < 0 {
		return value
	}
	s, line := scanner{data: value}, make([]byte, 0, len(value))
	for i := 0; i < len(value); {
		end := i + 1
		if value[i] == '"' {
			end = s.string(end)
		}
		if !isSpace(value[i]) {
			line = append(line, value[i:end]...)
		}
		i = end
	}
	return line
}

// addType gives a list item the same bytes that it would have in a watch.
func (j *jsonReader) addType(o *Object, parts *outline) {
	kind, version := parts.kind == span{}, parts.apiVersion == span{}
	if j.typ.Kind == "" || !kind && !version || parts.resourceVersion == (span{}) && parts.name == (span{}) {
		return
	}
	b := j.scratch[:0]
	b = append(b, '{')
	if kind {
		b = appendMember(b, `"kind":`, j.typ.Kind)
	}
	if version {
		b = appendMember(b, `"apiVersion":`, j.typ.APIVersion)
	}
	b = append(b, o.Body[1:]...)
	j.scratch, o.Body = b, b
}

func appendMember(b []byte, name, value string) []byte {
	b, _ = jsontext.AppendQuote(append(b, name...), value) // Invalid UTF-8 is replaced.
	return append(b, ',')
}

func jsonStatus(body []byte) (*metav1.Status, bool) {
	status := new(metav1.Status)
	if json.Unmarshal(body, status) != nil || status.Kind != "Status" && status.Code == 0 {
		return nil, false
	}
	return status, true
}

// jsonEvents reads a sequence of {"type":…,"object":…}.
type jsonEvents struct {
	*jsonReader
	event Event
}

func (r *jsonEvents) Unread() []byte { return r.in.unread() }

func (r *jsonEvents) Next() (*Event, error) {
	if r.in.shrink() {
		r.data, r.event, r.scratch = r.in.unread(), Event{}, nil
	}
	i := r.space(0)
	if errors.Is(r.err, io.ErrUnexpectedEOF) && r.in.ended {
		return nil, io.EOF
	}
	var typ span
	var parts outline
	end := r.members(i, func(name []byte, i int) int {
		switch string(name) {
		case "type":
			if typ != (span{}) {
				return r.fail(errRepeated)
			}
			return r.span(i, &typ)
		case "object":
			if parts.body != (span{}) {
				return r.fail(errRepeated)
			}
			return r.outline(i, &parts)
		}
		return r.value(i)
	})
	if r.err != nil {
		return nil, r.err
	}
	defer r.discard(end)
	if err := r.parse(typ, &parts); err != nil {
		return nil, err
	}
	return &r.event, r.event.check()
}

func (r *jsonEvents) parse(name span, parts *outline) error {
	typ, err := eventType(r.text(name))
	if err != nil {
		return err
	}
	r.event = Event{Type: typ, Object: r.object(parts)}
	o := &r.event.Object
	switch {
	case typ == watch.Error:
		r.event.Status, _ = jsonStatus(o.Body)
	case isTable(o):
		return r.openTable(o, typ)
	case typ == watch.Bookmark:
		r.event.InitialEnd = string(text(member(o.Body, "metadata", "annotations", metav1.InitialEventsAnnotationKey))) == "true"
	default:
		r.addType(o, parts)
	}
	return nil
}
