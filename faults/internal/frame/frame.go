// Package frame reads and writes just enough of the API server's JSON and
// protobuf to damage them in exact ways. It shares no code with the engine's
// decoder, so that one mistake cannot hide in both.
package frame

import (
	"bufio"
	"fmt"
	"io"
	"mime"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Header is what an object or a list says about itself.
type Header struct {
	APIVersion, Kind, ResourceVersion string
}

// An Event is one frame of a watch. A frame that cannot be understood has only Wire.
type Event struct {
	Header
	Type        watch.EventType
	Name        string
	EndsInitial bool   // it is the bookmark that completes a streaming list
	Code        int    // of an ERROR
	Object      []byte // as encoded inside the frame
	Wire        []byte // the whole frame
}

// IsChange reports whether the event is about an object, unlike a bookmark or an error.
func (e Event) IsChange() bool {
	return e.Type == watch.Added || e.Type == watch.Modified || e.Type == watch.Deleted
}

// A Codec is one of the server's encodings.
type Codec interface {
	// ReadEvent reads the next frame of a watch. With an error, it returns in
	// Wire whatever it had read of an incomplete frame.
	ReadEvent(r *bufio.Reader) (Event, error)
	// ListHeader reads no more of a list than it must, and keeps no items.
	ListHeader(r io.Reader) (Header, error)
	// Bookmark makes a BOOKMARK that has nothing but h.
	Bookmark(h Header) Event
	// Error makes an ERROR.
	Error(status *metav1.Status) Event
	// Garbage makes a frame that is delimited properly and means nothing.
	Garbage() Event
	// Rewrite gives an event another type, and its object another version.
	Rewrite(e Event, t watch.EventType, version string) (Event, bool)
	// Mistype puts a string in the object's metadata.generation.
	Mistype(e Event) (Event, bool)
	// MistypeList does so to the first item of a list.
	MistypeList(list []byte) ([]byte, bool)
	// EmptyPage takes the items out of a list, and gives it a continue token.
	EmptyPage(list []byte, token string) ([]byte, bool)
	// Without takes the item of that name out of a list, if it is there.
	Without(list []byte, name string) ([]byte, bool)
}

// For returns the codec of a Content-Type, or nil if there is none.
func For(contentType string) Codec {
	switch mediaType, _, _ := mime.ParseMediaType(contentType); mediaType {
	case "application/json":
		return JSON{}
	case "application/vnd.kubernetes.protobuf":
		return Protobuf{}
	}
	return nil
}

// maxFrame bounds what is held of one event, or of one value in a list. It is far
// above what a server sends.
const maxFrame = 64 << 20

var errTooLarge = fmt.Errorf("a frame is larger than the limit of %d MiB", maxFrame>>20)

const (
	garbage    = "\xff\xfe<html>upstream connect error</html>"
	notANumber = "many"
)
