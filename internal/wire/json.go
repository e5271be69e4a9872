package wire

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// lenient accepts what the server's own decoder accepts, and so may have stored.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// jsonReader validates a stream of JSON and picks objects out of it.
type jsonReader struct {
	in      limited
	dec     *jsontext.Decoder
	typ     metav1.TypeMeta
	scratch []byte
	columns []byte // of a Table
}

func newJSONReader(r io.Reader, typ metav1.TypeMeta) *jsonReader {
	j := &jsonReader{in: limited{r: r}, typ: typ}
	j.dec = jsontext.NewDecoder(&j.in, lenient)
	return j
}

// limited bounds what the decoder may buffer for one frame.
type limited struct {
	r    io.Reader
	used int
	err  error
}

func (l *limited) Read(p []byte) (int, error) {
	if l.used > MaxFrame {
		l.err = errTooLarge
	}
	if l.err != nil {
		return 0, l.err
	}
	var n int
	n, l.err = io.ReadAtLeast(l.r, p[:min(len(p), 1<<20)], 1)
	l.used += n
	return n, l.err
}

// explain replaces a decoder's error, which quotes the input, with its cause.
func (j *jsonReader) explain() error {
	if j.in.err != nil {
		return unexpected(j.in.err)
	}
	return malformed("invalid JSON after byte %d", j.dec.InputOffset())
}

func (j *jsonReader) expect(kind jsontext.Kind) error {
	token, err := j.dec.ReadToken()
	if err != nil {
		return j.explain()
	}
	if token.Kind() != kind {
		return malformed("JSON has %v where %v belongs", token.Kind(), kind)
	}
	return nil
}

func (j *jsonReader) value() ([]byte, error) {
	v, err := j.dec.ReadValue()
	if err != nil {
		return nil, j.explain()
	}
	return v, nil
}

// oneLine returns a validated value without line breaks.
func oneLine(value []byte) ([]byte, error) {
	if bytes.IndexByte(value, '\n') < 0 {
		return value, nil
	}
	indented := jsontext.Value(bytes.Clone(value))
	if indented.Compact(lenient) != nil {
		return nil, malformed("invalid JSON")
	}
	return indented, nil
}

// identify fills in o from a validated value.
func (j *jsonReader) identify(o *Object, body []byte) error {
	if len(body) == 0 || body[0] != '{' {
		return malformed("an object is missing")
	}
	body, err := oneLine(body)
	if err != nil {
		return err
	}
	*o = Object{Body: body}
	var hasMetadata bool
	for name, value := range members(body) {
		switch string(name) {
		case "kind":
			o.Kind = text(value)
		case "apiVersion":
			o.APIVersion = text(value)
		case "metadata":
			hasMetadata = true
			identifyJSON(o, value)
		}
		if hasMetadata && o.APIVersion != nil && o.Kind != nil {
			return nil
		}
	}
	if j.typ.Kind != "" && hasMetadata {
		o.Body = j.withType(body, o.Kind == nil, o.APIVersion == nil)
	}
	return nil
}

func identifyJSON(o *Object, metadata []byte) {
	for name, value := range members(metadata) {
		switch string(name) {
		case "name":
			o.Name = text(value)
		case "namespace":
			o.Namespace = text(value)
		case "uid":
			o.UID = text(value)
		case "resourceVersion":
			o.ResourceVersion = text(value)
		}
		if o.Name != nil && o.Namespace != nil && o.UID != nil && o.ResourceVersion != nil {
			return
		}
	}
}

// withType gives a list item the very bytes that it would have in a watch.
func (j *jsonReader) withType(body []byte, kind, version bool) []byte {
	b := append(j.scratch[:0], '{')
	if kind {
		b = appendMember(b, `"kind":`, j.typ.Kind)
	}
	if version {
		b = appendMember(b, `"apiVersion":`, j.typ.APIVersion)
	}
	b = append(b, body[1:]...)
	j.scratch = b
	return b
}

func appendMember(b []byte, name, value string) []byte {
	b, _ = jsontext.AppendQuote(append(b, name...), value) // Invalid UTF-8 is replaced.
	return append(b, ',')
}

func jsonStatus(body []byte) (*metav1.Status, bool) {
	status := new(metav1.Status)
	if json.Unmarshal(body, status, lenient) != nil || status.Kind != "Status" && status.Code == 0 {
		return nil, false
	}
	return status, true
}

// jsonEvents reads a sequence of {"type":…,"object":…}.
type jsonEvents struct {
	*jsonReader
	event Event
	body  []byte
}

func (r *jsonEvents) Next() (*Event, error) {
	r.in.used = 0
	token, err := r.dec.ReadToken()
	switch {
	case errors.Is(err, io.EOF):
		return nil, io.EOF
	case err != nil:
		return nil, r.explain()
	case token.Kind() != '{':
		return nil, malformed("an event is not a JSON object")
	}
	r.event, r.body = Event{}, r.body[:0]
	for r.dec.PeekKind() != '}' {
		if err := r.readMember(); err != nil {
			return nil, err
		}
	}
	if err := r.expect('}'); err != nil {
		return nil, err
	}
	if err := r.parseBody(); err != nil {
		return nil, err
	}
	return &r.event, r.event.check()
}

func (r *jsonEvents) readMember() error {
	name, err := r.value()
	if err != nil {
		return err
	}
	isType, isObject := string(text(name)) == "type", string(text(name)) == "object"
	value, err := r.value()
	switch {
	case err != nil:
	case isType:
		r.event.Type, err = eventType(text(value))
	case isObject:
		// The decoder may move its buffer to read the closing brace.
		r.body = append(r.body[:0], value...)
	}
	return err
}

func (r *jsonEvents) parseBody() error {
	switch r.event.Type {
	case "":
		return errNoType
	case watch.Error:
		r.event.Status, _ = jsonStatus(r.body)
		return nil
	case watch.Bookmark:
		end := member(member(member(r.body, "metadata"), "annotations"), metav1.InitialEventsAnnotationKey)
		r.event.InitialEnd = string(text(end)) == "true"
	case watch.Added, watch.Modified, watch.Deleted:
	}
	o := &r.event.Object
	if err := r.identify(o, r.body); err != nil || !isTable(o) {
		return err
	}
	return r.openTable(o)
}

// readList takes the members in any order: a custom resource's items come before
// its kind and metadata.
func (j *jsonReader) readList(each func(*Object) error) (Page, error) {
	if err := j.expect('{'); err != nil {
		return Page{}, err
	}
	var page Page
	var hasItems bool
	for j.dec.PeekKind() != '}' {
		name, err := j.value()
		if err != nil {
			return Page{}, err
		}
		key := string(text(name))
		hasItems = hasItems || key == "items" || key == "rows"
		if err := j.readListMember(key, &page, each); err != nil {
			return Page{}, err
		}
	}
	if err := j.expect('}'); err != nil {
		return Page{}, err
	}
	if !hasItems {
		return Page{}, errNotList
	}
	return page, nil
}

func (j *jsonReader) readListMember(name string, page *Page, each func(*Object) error) error {
	switch array := j.dec.PeekKind() == '['; {
	case array && name == "items":
		if j.typ.Kind == "" {
			j.typ = page.ItemType()
		}
		return j.readItems(j.identify, each)
	case array && name == "rows":
		version, kind := []byte(page.APIVersion), []byte(page.Kind)
		return j.readItems(func(o *Object, row []byte) error {
			row, err := oneLine(row)
			o.APIVersion, o.Kind = version, kind
			j.identifyRow(o, row)
			return err
		}, each)
	}
	value, err := j.value()
	switch {
	case err != nil:
		return err
	case (name == "items" || name == "rows") && string(value) != "null":
		return errNotList
	case name == "columnDefinitions":
		return j.keepColumns(value)
	case name == "apiVersion":
		page.APIVersion = string(text(value))
	case name == "kind":
		page.Kind = string(text(value))
	case name == "metadata":
		page.ResourceVersion = string(text(member(value, "resourceVersion")))
		page.Continue = string(text(member(value, "continue")))
	}
	return nil
}

func (j *jsonReader) readItems(identify func(*Object, []byte) error, each func(*Object) error) error {
	if err := j.expect('['); err != nil {
		return err
	}
	var item Object
	for j.in.used = 0; j.dec.PeekKind() != ']'; j.in.used = 0 {
		body, err := j.value()
		if err != nil {
			return err
		}
		if err := identify(&item, body); err != nil {
			return err
		}
		if err := each(&item); err != nil {
			return err
		}
	}
	return j.expect(']')
}
