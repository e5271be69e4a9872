package codec

import (
	"encoding"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"time"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// jsonDecoder gives the value that apimachinery's decoder gives, and fails when
// that does. A quicker one goes first, for the types on which the two agree.
type jsonDecoder struct {
	quick json.Options // nil for any other type
}

var (
	// likeKubernetes is encoding/json's behaviour, but with names that match only in
	// the same case.
	likeKubernetes = json.JoinOptions(
		jsonv1.DefaultOptionsV1(),
		json.MatchCaseInsensitiveNames(false),
		jsonv1.ReportErrorsWithLegacySemantics(false), // It would scan each body twice.
	)

	// withIntegers leaves untyped values to apimachinery, where a whole number is an
	// int64. Asking for it slows down every field.
	withIntegers = json.JoinOptions(likeKubernetes, json.WithUnmarshalers(json.JoinUnmarshalers(delegate[any](), delegate[map[string]any]())))
)

func delegate[T any]() *json.Unmarshalers {
	return json.UnmarshalFunc(func(value []byte, into *T) error { return kjson.Unmarshal(value, into) })
}

func jsonDecoderFor(t reflect.Type) jsonDecoder {
	seen := typeSet{}
	switch {
	case t.Kind() != reflect.Struct || !seen.agreed(t):
		return jsonDecoder{}
	case seen[anyType]:
		return jsonDecoder{withIntegers}
	}
	return jsonDecoder{likeKubernetes}
}

// unmarshal names the field that did not fit, and not its value, which may be a secret.
func (d jsonDecoder) unmarshal(body []byte, object any) error {
	var quickErr error
	if d.quick != nil {
		if quickErr = json.Unmarshal(body, object, d.quick); quickErr == nil {
			return nil
		}
		reflect.ValueOf(object).Elem().SetZero()
	}
	err := kjson.Unmarshal(body, object)
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.SemanticError](quickErr); ok {
		return fmt.Errorf("the value at %s does not fit %v", wire.Shorten(string(mismatch.JSONPointer)), mismatch.GoType)
	}
	if mismatch, ok := errors.AsType[*stdjson.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return fmt.Errorf("the value of %s does not fit %v", wire.Shorten(mismatch.Field), mismatch.Type)
	}
	return fmt.Errorf("the object has a value or a depth that %v cannot hold", reflect.TypeOf(object).Elem())
}

var (
	anyType = reflect.TypeFor[any]()

	// The quick decoder has options and names of its own, and refuses tags that the
	// other ignores.
	agreedTag         = regexp.MustCompile(`^[\w./$@:-]*(,omitempty)?(,omitzero)?$|^[\w./$@:-]*,omitzero,omitempty$`)
	agreedEmbeddedTag = regexp.MustCompile(`^(,inline)?$|^[\w./$@:-]+(,omitempty)?(,omitzero)?$`)
)

type typeSet map[reflect.Type]bool

// agreed reports whether the quick decoder, if it succeeds, is known to fill a t as
// apimachinery does. It adds the types that it meets to the set.
func (seen typeSet) agreed(t reflect.Type) bool {
	if seen[t] {
		return true
	}
	seen[t] = true
	switch {
	case has[json.UnmarshalerFrom](t), t == reflect.TypeFor[stdjson.Number](), t == reflect.TypeFor[time.Time]():
		return false // The decoders treat these differently.
	case has[json.Unmarshaler](t):
		return t.Name() != "" // apimachinery misses the methods of a type without a name.
	case has[encoding.TextUnmarshaler](t):
		return false
	}
	switch t.Kind() {
	case reflect.Bool, reflect.String, reflect.Float32, reflect.Float64,
		reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return true
	case reflect.Interface:
		return t == anyType
	case reflect.Pointer:
		return t.Name() == "" && seen.agreed(t.Elem())
	case reflect.Slice:
		return t.Elem().Kind() != reflect.Uint8 && seen.agreed(t.Elem()) || t.Elem() == reflect.TypeFor[byte]()
	case reflect.Map:
		return t.Key().Kind() == reflect.String && !has[json.Unmarshaler](t.Key()) && seen.agreed(t.Key()) && seen.agreed(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if !seen.agreedField(f) {
				return false
			}
		}
		return true
	default:
		return false
	}
}

func (seen typeSet) agreedField(f reflect.StructField) bool {
	switch tag, tagged := f.Tag.Lookup("json"); {
	case tag == "-":
		return true
	case f.Anonymous:
		return agreedEmbeddedTag.MatchString(tag) && seen.agreed(f.Type)
	case f.IsExported():
		return agreedTag.MatchString(tag) && seen.agreed(f.Type)
	default:
		return !tagged
	}
}

func has[Methods any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Methods]())
}
