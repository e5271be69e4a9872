// Package wire reads the API server's watch streams and lists, in JSON and
// protobuf. It finds where each object begins and ends and its identity, and
// leaves the body undecoded.
//
// All that a reader returns points into its buffer, and is valid until the next
// read.
package wire

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// ErrMalformed is wrapped by every error that the bytes themselves caused, as
// opposed to the connection that carried them.
var ErrMalformed = errors.New("malformed response")

var (
	errNoType   = malformed("an event has no known type")
	errNotList  = malformed("the answer is not a list")
	errRepeated = malformed("an event or a list has one of its parts twice")
)

// malformed must never be given the bytes, which may be a Secret's.
func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Format is an encoding.
type Format uint8

// The encodings.
const (
	JSON Format = iota
	Protobuf
)

// FormatOf returns the encoding that a Content-Type names. Gateways mislabel
// JSON, so it is the answer for all that is not protobuf.
func FormatOf(contentType string) Format {
	if media, _, _ := mime.ParseMediaType(contentType); media == runtime.ContentTypeProtobuf {
		return Protobuf
	}
	return JSON
}

// BodyFormat returns the encoding of an [Object.Body]. In protobuf a leading
// brace would open a group, which Kubernetes never uses.
func BodyFormat(body []byte) Format {
	if len(body) > 0 && body[0] == '{' {
		return JSON
	}
	return Protobuf
}

// Object is one object's identity and its undecoded body.
type Object struct {
	// Body is one line of valid JSON with apiVersion and kind, or a protobuf
	// message without its wrapper.
	Body []byte

	// These are empty only if the server left them out and the list names no type.
	APIVersion, Kind []byte

	// Columns is set for a row of a Table, which is then the Body.
	Columns []byte

	Namespace, Name, UID, ResourceVersion []byte

	mistyped bool // in JSON
}

// Event is one frame of a watch.
type Event struct {
	Type   watch.EventType
	Object Object

	// InitialEnd marks the bookmark that ends a streaming list.
	// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/v1/types.go#L441
	InitialEnd bool

	// Status is set for an ERROR, whose Object has no identity.
	Status *metav1.Status
}

// EventReader reads a watch.
type EventReader interface {
	// Next returns io.EOF only if the stream ended between two events.
	Next() (*Event, error)

	// Unread returns the bytes that have been read and not returned. They begin with an event.
	Unread() []byte
}

// NewEventReader reads a watch. JSON objects that lack apiVersion or kind get
// them from typ.
func NewEventReader(r io.Reader, f Format, typ metav1.TypeMeta) EventReader {
	if f == Protobuf {
		return &protoEvents{in: buffer{r: r}}
	}
	return &jsonEvents{jsonReader: newJSONReader(r, typ)}
}

// Page is what a list says about itself.
type Page struct {
	metav1.TypeMeta
	ResourceVersion string
	Continue        string
}

// ItemType returns the type of a list's items, if the list's own kind shows it.
func (p Page) ItemType() metav1.TypeMeta {
	kind, ok := strings.CutSuffix(p.Kind, "List")
	if !ok && kind != "Table" {
		return metav1.TypeMeta{} // A CRD may call its lists anything.
	}
	return metav1.TypeMeta{APIVersion: p.APIVersion, Kind: kind}
}

// ReadList calls each for every item as it arrives, and stops at its first
// error. It succeeds only if the whole list was there. JSON items that lack
// apiVersion or kind get them from typ or, if that has no kind, from the list.
// They wait for a list that names its type last, up to [MaxFrame] bytes of them.
func ReadList(r io.Reader, f Format, typ metav1.TypeMeta, each func(*Object) error) (Page, error) {
	return NewListReader(r, f, typ).Read(each)
}

// DecodeStatus decodes a response body that may be a Status.
func DecodeStatus(body []byte) (*metav1.Status, bool) {
	if o, err := unwrap(body); err == nil {
		return protoStatus(o)
	}
	return jsonStatus(body)
}

func eventType(name []byte) (watch.EventType, error) {
	for _, t := range [...]watch.EventType{watch.Modified, watch.Added, watch.Deleted, watch.Bookmark, watch.Error} {
		if string(name) == string(t) {
			return t, nil
		}
	}
	return "", errNoType
}

// check refuses an event that parses but cannot be acted on.
func (e *Event) check() error {
	switch {
	case e.Type == watch.Error && e.Status == nil:
		return malformed("an ERROR event holds no Status")
	case e.Type == watch.Error:
		return nil
	case len(e.Object.ResourceVersion) == 0 && e.Type != watch.Deleted: // OpenShift gives a deleted project only its name.
		return malformed("a %s event has no resourceVersion", e.Type)
	case e.Type != watch.Bookmark && len(e.Object.Name) == 0:
		return malformed("a %s event has no name", e.Type)
	}
	return nil
}

// unexpected turns an end of input inside a frame into an error.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
