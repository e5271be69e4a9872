package wire

import (
	"errors"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// protoList walks into a wrapper and the list inside it, holding one item at a
// time.
type protoList struct {
	in       buffer
	page     Page
	lastItem int64 // where it ended
}

func (l *protoList) read(each func(*Object) error) (Page, error) {
	prefix, err := l.in.frame(uint64(len(magic)))
	if err != nil {
		return Page{}, err
	}
	if string(prefix) != magic {
		return Page{}, errProto
	}
	for complete := false; ; {
		number, length, err := l.nextField(&wrapperLayout)
		switch {
		case errors.Is(err, io.EOF) && complete:
			return l.page, nil
		case err != nil:
			return Page{}, unexpected(err)
		case complete && (number == wrapperType || number == wrapperRaw):
			return Page{}, errRepeated
		case number == wrapperType:
			err = l.readType(length)
		case number != wrapperRaw:
			_, err = l.in.frame(length)
		case !strings.HasSuffix(l.page.Kind, "List"):
			return Page{}, errNotList
		default:
			err, complete = l.readItems(length, each), true
		}
		if err != nil {
			return Page{}, err
		}
	}
}

func (l *protoList) readType(length uint64) error {
	value, err := l.in.frame(length)
	if err != nil {
		return err
	}
	typ := fields{typeVersion: []byte(l.page.APIVersion), typeKind: []byte(l.page.Kind)}
	err = typeLayout.split(value, &typ, nil)
	l.page.APIVersion, l.page.Kind = string(typ[typeVersion]), string(typ[typeKind])
	return err
}

func (l *protoList) readItems(size uint64, each func(*Object) error) error {
	var meta metav1.ListMeta
	item := Object{APIVersion: []byte(l.page.APIVersion), Kind: []byte(l.page.ItemType().Kind)}
	for start := l.in.offset; uint64(l.in.offset-start) < size; {
		number, length, err := l.nextField(&listLayout)
		if err != nil {
			return unexpected(err)
		}
		value, err := l.in.frame(length)
		if err != nil {
			return err
		}
		if uint64(l.in.offset-start) > size {
			return errProto
		}
		switch int(number) {
		case metadataField:
			if meta.Unmarshal(value) != nil {
				return errProto
			}
			l.page.ResourceVersion, l.page.Continue = meta.ResourceVersion, meta.Continue
		case listItems:
			item.Body, l.lastItem = value, l.in.offset
			if err := identifyProto(&item); err != nil {
				return err
			}
			if err := each(&item); err != nil {
				return err
			}
		}
	}
	return nil
}

// nextField reads a field's tag, and returns how many of its bytes are to come.
func (l *protoList) nextField(of *layout) (number protowire.Number, length uint64, _ error) {
	tag, err := l.in.varint()
	if err != nil {
		return 0, 0, err
	}
	number, typ := protowire.DecodeTag(tag)
	switch {
	case l.in.offset-l.lastItem > MaxFrame:
		// Small fields without end would count as progress for ever.
		err = ErrTooLarge
	case number < protowire.MinValidNumber:
		err = errProto
	case typ == protowire.BytesType:
		length, err = l.in.varint()
	case of.has(number):
		err = errProto
	case typ == protowire.VarintType:
		_, err = l.in.varint()
	case typ == protowire.Fixed32Type:
		length = 4
	case typ == protowire.Fixed64Type:
		length = 8
	default:
		err = errProto
	}
	return number, length, unexpected(err)
}
