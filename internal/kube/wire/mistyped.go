package wire

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// The metadata has the same types in every kind, so a wrong one there is the only one that can be
// found without a schema. kube-apiserver drops such a field of a stored custom resource too. See
// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/schema/objectmeta/coerce.go

// fitsMetadata reports whether a member of the metadata in JSON may have a value that begins so.
func fitsMetadata(name []byte, first byte) bool {
	switch string(name) {
	case "generation", "deletionGracePeriodSeconds":
		return first == 'n' || first == '-' || '0' <= first && first <= '9'
	case "generateName", "selfLink", "creationTimestamp", "deletionTimestamp":
		return first == 'n' || first == '"'
	case "labels", "annotations":
		return first == 'n' || first == '{'
	case "ownerReferences", "finalizers", "managedFields":
		return first == 'n' || first == '['
	}
	return true
}

// Mistyped reports whether a field of the metadata is of the wrong type, so that no typed
// client can decode the object. It does not look inside the fields.
func (o *Object) Mistyped() bool {
	if BodyFormat(o.Body) == JSON {
		return o.mistyped && o.Columns == nil // No client decodes the objects of a Table with it.
	}
	if len(o.Name) == 0 {
		return false // The first field of a metric, say, is no metadata.
	}
	for rest := Message(o.Body).Get(metadataField); len(rest) > 0; {
		number, typ, length := protowire.ConsumeField(rest)
		if length < 0 {
			return false
		}
		isNumber := number == metaGeneration || number == metaGracePeriod
		if number <= metaManagedFields && (isNumber && typ != protowire.VarintType || !isNumber && typ != protowire.BytesType) {
			return true
		}
		rest = rest[length:]
	}
	return false
}

// isMistyped is [Object.Mistyped] for a body that was stored.
func isMistyped(body []byte) bool {
	if BodyFormat(body) == Protobuf {
		o := Object{Body: body}
		return identifyProto(&o) == nil && o.Mistyped()
	}
	var parts outline
	s := scanner{data: body}
	s.outline(0, &parts)
	return parts.mistyped
}

// DropMistyped returns an [Object.Body] without the fields of its metadata that do not decode.
// A body that is not [Object.Mistyped] comes back as it is.
func DropMistyped(body []byte) []byte {
	if !isMistyped(body) {
		return body
	}
	if BodyFormat(body) == Protobuf {
		return editFields(body, metadataField, func(metadata []byte) []byte {
			return mapFields(metadata, func(_ protowire.Number, field []byte) []byte {
				if new(metav1.ObjectMeta).Unmarshal(field) != nil {
					return nil
				}
				return field
			})
		})
	}
	return editMembers(body, "metadata", func(metadata []byte) []byte {
		return mapParts(metadata, '{', func(member []byte) []byte {
			if kjson.Unmarshal(slices.Concat([]byte("{"), member, []byte("}")), new(metav1.ObjectMeta)) != nil {
				return nil
			}
			return member
		})
	})
}

// DropMistypedInList is [DropMistyped] for each item of a list that [ReadList] has accepted.
func DropMistypedInList(list []byte, f Format) []byte {
	if f == Protobuf {
		return append([]byte(magic), editFields(list[len(magic):], wrapperRaw, func(list []byte) []byte {
			return editFields(list, listItems, DropMistyped)
		})...)
	}
	return editMembers(list, "items", func(items []byte) []byte { return mapParts(items, '[', DropMistyped) })
}

// editMembers replaces the value of each member with that name. A typed client decodes them all.
func editMembers(object []byte, name string, edit func([]byte) []byte) (edited []byte) {
	s, copied := scanner{data: object}, 0
	s.members(0, func(found []byte, i int) int {
		end := s.value(i)
		if string(found) == name && s.err == nil {
			edited, copied = append(append(edited, object[copied:i]...), edit(object[i:end])...), end
		}
		return end
	})
	return append(edited, object[copied:]...)
}

// mapParts replaces each element of an array or each member of an object, with its name. Nil leaves one out.
// A value that does not begin with open comes back as it is.
func mapParts(value []byte, open byte, replace func(part []byte) []byte) []byte {
	s, mapped := scanner{data: value}, append(make([]byte, 0, len(value)), open)
	s.each(0, open, open+2, func(i int) int {
		end := s.value(i)
		if open == '{' {
			end = s.value(s.expect(end, ':'))
		}
		if s.err != nil {
			return stop
		}
		if part := replace(value[i:end]); part != nil {
			mapped = append(append(mapped, part...), ',')
		}
		return end
	})
	if s.err != nil {
		return value
	}
	return append(bytes.TrimSuffix(mapped, []byte(",")), open+2)
}

// editFields replaces the content of each length-delimited field with that number.
func editFields(message []byte, number protowire.Number, edit func([]byte) []byte) []byte {
	return mapFields(message, func(found protowire.Number, field []byte) []byte {
		if found != number {
			return field
		}
		content := edit(Message(field).Get(number))
		return append(openField(nil, number, len(content)), content...)
	})
}

// mapFields replaces each field of a message, with its tag.
func mapFields(message []byte, replace func(number protowire.Number, field []byte) []byte) (mapped []byte) {
	for {
		number, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return append(mapped, message...)
		}
		mapped, message = append(mapped, replace(number, message[:length])...), message[length:]
	}
}
