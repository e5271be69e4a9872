package expr

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
)

// extensions are those of cel-go's that are newer than the cel-go which Kubernetes'
// libraries build on.
var extensions = []cel.EnvOption{
	cel.Macros(
		setMacro("hasAll", "sets.contains", false),
		setMacro("hasOnly", "sets.contains", true),
		setMacro("hasAny", "sets.intersects", false),
		setMacro("hasExactly", "sets.equivalent", false),
	),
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
	cel.Function("json.parse", cel.Overload("json_parse", []*cel.Type{cel.StringType}, cel.OptionalType(cel.DynType),
		cel.UnaryBinding(func(v ref.Val) ref.Val {
			parsed := node{raw: []byte(strings.TrimSpace(textOf(v)) + " ")} // A number ends only where something follows.
			if !json.Valid(parsed.raw) {
				return types.OptionalNone
			}
			return types.OptionalOf(parsed.value())
		}))),
}

func setMacro(name, function string, swapped bool) cel.Macro {
	return cel.ReceiverMacro(name, 1, func(f cel.MacroExprFactory, list ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
		if swapped {
			return f.NewCall(function, args[0], list), nil
		}
		return f.NewCall(function, list, args[0]), nil
	})
}
