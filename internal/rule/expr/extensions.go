package expr

import (
	"encoding/base64"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"google.golang.org/protobuf/types/known/structpb"
)

// extensions are the functions of cel-go and Kubernetes that their oldest supported
// versions lack.
var extensions = []cel.EnvOption{
	cel.Macros(
		setMacro("hasAll", "sets.contains", false),
		setMacro("hasOnly", "sets.contains", true),
		setMacro("hasAny", "sets.intersects", false),
		setMacro("hasExactly", "sets.equivalent", false),
	),
	// With Kubernetes' own ID, this replaces its overload where it has one.
	cel.Function("includes", cel.MemberOverload("list_includes_dyn_dyn", []*cel.Type{cel.DynType, cel.DynType}, cel.BoolType,
		cel.BinaryBinding(func(in, wanted ref.Val) ref.Val {
			if list, ok := in.(traits.Lister); ok {
				return types.Bool(list.Contains(wanted) == types.True)
			}
			return types.Bool(in.Equal(wanted) == types.True)
		}))),
	cel.Function("base64.encodeUrl", cel.Overload("base64_encode_url", []*cel.Type{cel.BytesType}, cel.StringType,
		cel.UnaryBinding(func(v ref.Val) ref.Val { return types.String(base64.URLEncoding.EncodeToString(v.(types.Bytes))) }))),
	cel.Function("base64.decodeUrl", cel.Overload("base64_decode_url", []*cel.Type{cel.StringType}, cel.BytesType,
		cel.UnaryBinding(func(v ref.Val) ref.Val {
			decoded, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(textOf(v), "="))
			if err != nil {
				return types.WrapErr(err)
			}
			return types.Bytes(decoded)
		}))),
	cel.Function("json.encode", cel.Overload("json_encode", []*cel.Type{cel.DynType}, cel.StringType, cel.UnaryBinding(encodeJSON))),
	cel.Function("json.parse", cel.Overload("json_parse", []*cel.Type{cel.StringType}, cel.OptionalType(cel.DynType),
		cel.UnaryBinding(func(v ref.Val) ref.Val {
			parsed := node{raw: []byte(strings.TrimSpace(textOf(v)))}
			if !json.Valid(parsed.raw) {
				return types.OptionalNone
			}
			return types.OptionalOf(parsed.value())
		}))),
}

func encodeJSON(v ref.Val) ref.Val {
	native, err := v.ConvertToNative(reflect.TypeFor[*structpb.Value]())
	if err != nil {
		return types.WrapErr(err)
	}
	text, err := json.Marshal(native) // It takes out the spaces that protojson adds at random.
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(text)
}

func setMacro(name, function string, swapped bool) cel.Macro {
	return cel.ReceiverMacro(name, 1, func(f cel.MacroExprFactory, list ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
		if swapped {
			return f.NewCall(function, args[0], list), nil
		}
		return f.NewCall(function, list, args[0]), nil
	})
}
