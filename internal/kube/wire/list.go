package wire

import (
	"bytes"
	"cmp"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ListReader reads one list.
type ListReader struct {
	format Format
	in     *buffer
	page   *Page // as far as it has been read
	read   func(each func(*Object) error) (Page, error)
}

// NewListReader returns the reader that [ReadList] uses.
func NewListReader(r io.Reader, f Format, typ metav1.TypeMeta) ListReader {
	if f == Protobuf {
		l := &protoList{in: buffer{r: r}}
		return ListReader{f, &l.in, &l.page, l.read}
	}
	j := newJSONReader(r, typ)
	return ListReader{f, j.in, &j.page, j.readList}
}

// Read is [ReadList].
func (l ListReader) Read(each func(*Object) error) (Page, error) {
	return l.read(func(o *Object) error {
		if len(o.Name) == 0 {
			return malformed("a list item has no name")
		}
		return each(o)
	})
}

// Preview may be called while Read waits for each. It returns a function that gets the bytes
// that l has yet to read, and finds the list's version and continue token without changing l.
// That function may leave bytes unread.
func (l ListReader) Preview() func(rest io.Reader) (Page, error) {
	known, began := *l.page, l.in.offset > 0
	if began && (known.ResourceVersion != "" || l.format == Protobuf) {
		return func(io.Reader) (Page, error) { return known, nil }
	}
	var opening string
	if began {
		opening = `{"items":[` // The unread bytes begin with an item.
	}
	unread := bytes.Clone(l.in.unread())
	return func(rest io.Reader) (Page, error) {
		all := io.MultiReader(strings.NewReader(opening), bytes.NewReader(unread), rest)
		// With a kind, no item waits for one.
		page, err := NewListReader(all, l.format, metav1.TypeMeta{Kind: "Item"}).read(func(*Object) error { return nil })
		page.Continue = cmp.Or(page.Continue, known.Continue)
		return page, err
	}
}
