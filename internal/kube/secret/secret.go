// Package secret knows where a Secret keeps its values, and leaves them out.
//
// Annotations count as values. kubectl apply copies the whole object into one,
// other tools do so under names of their own and often compressed, and yet others
// write a hash of the data there. No list of names could be complete.
package secret

import (
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Resource is that of Secrets.
var Resource = schema.GroupResource{Resource: "secrets"}

// Omit returns the body of a Secret, or of its metadata, with the keys of its data
// and annotations but not their values, which are null in JSON and empty in
// protobuf. It returns nil for a body that it cannot read.
func Omit(body []byte) []byte {
	if wire.BodyFormat(body) == wire.Protobuf {
		return editMessage(body, editSecret)
	}
	c := wire.NewCursor(body)
	if b := appendObject(nil, c, appendSecretMember); c.Err() == nil {
		return b
	}
	return nil
}

// appendObject copies the keys of a JSON object, and leaves their values to member.
func appendObject(b []byte, c *wire.Cursor, member func(b []byte, c *wire.Cursor, name string) []byte) []byte {
	if c.Peek() != '{' {
		return appendNull(b, c, "")
	}
	b = append(b, '{')
	start := len(b)
	c.Each(func(name string) {
		if len(b) > start {
			b = append(b, ',')
		}
		b, _ = jsontext.AppendQuote(b, name) // Invalid UTF-8 is replaced.
		b = member(append(b, ':'), c, name)
	})
	return append(b, '}')
}

func appendSecretMember(b []byte, c *wire.Cursor, name string) []byte {
	switch name {
	case "apiVersion", "kind", "type", "immutable":
		return append(b, c.Raw()...)
	case "metadata":
		return appendObject(b, c, appendMetadataMember)
	}
	return appendObject(b, c, appendNull)
}

func appendMetadataMember(b []byte, c *wire.Cursor, name string) []byte {
	if name == "annotations" {
		return appendObject(b, c, appendNull)
	}
	return append(b, c.Raw()...)
}

func appendNull(b []byte, c *wire.Cursor, _ string) []byte {
	c.Raw()
	return append(b, "null"...)
}

// Field numbers, from the generated.proto files of core/v1 and meta/v1.
const (
	metadataField    = 1 // Secret
	dataField        = 2
	typeField        = 3
	stringDataField  = 4
	annotationsField = 12 // ObjectMeta
	keyField         = 1  // an entry of a map
)

// editMessage copies a protobuf message. edit gives the content of each field that
// has a length, or nil to leave it out. The others hold only a number.
func editMessage(message []byte, edit func(protowire.Number, []byte) []byte) (b []byte) {
	for len(message) > 0 {
		number, typ, n := protowire.ConsumeField(message)
		if n < 0 || typ == protowire.StartGroupType {
			return nil
		}
		field := message[:n]
		if message = message[n:]; typ != protowire.BytesType {
			b = append(b, field...)
			continue
		}
		_, _, n = protowire.ConsumeTag(field)
		content, _ := protowire.ConsumeBytes(field[n:])
		if content = edit(number, content); content != nil {
			b = protowire.AppendBytes(append(b, field[:n]...), content)
		}
	}
	return b
}

func editSecret(number protowire.Number, content []byte) []byte {
	switch number {
	case metadataField:
		return editMessage(content, editMetadata)
	case dataField, stringDataField:
		return editMessage(content, keyAlone)
	case typeField:
		return content
	default:
		return nil
	}
}

func editMetadata(number protowire.Number, content []byte) []byte {
	if number == annotationsField {
		return editMessage(content, keyAlone)
	}
	return content
}

func keyAlone(number protowire.Number, content []byte) []byte {
	if number == keyField {
		return content
	}
	return nil
}
