package wire

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
)

// Content returns bytes that are equal for two bodies in one encoding which differ
// only in their resourceVersion, in white space, or in the order of members.
func Content(body []byte) []byte {
	if BodyFormat(body) == Protobuf {
		return appendProtoContent(nil, body, true)
	}
	sorted := jsontext.Value(bytes.Clone(body))
	// What is too deep to sort stays as it was, and then only equals itself.
	_ = sorted.Format(jsontext.ReorderRawObjects(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var parts outline
	(&scanner{data: sorted}).outline(0, &parts)
	return append(sorted[:parts.resourceVersion.from], sorted[parts.resourceVersion.to:]...)
}

// appendProtoContent appends the fields of an object, or of its metadata.
func appendProtoContent(b, message []byte, isObject bool) []byte {
	for len(message) > 0 {
		number, _, n := protowire.ConsumeField(message)
		switch {
		case n < 0:
			return append(b, message...)
		case isObject && number == metadataField:
			metadata, _ := protowire.ConsumeBytes(message[1:n])
			b = appendProtoContent(b, metadata, false)
		case isObject || number != metaVersion:
			b = append(b, message[:n]...)
		}
		message = message[n:]
	}
	return b
}
