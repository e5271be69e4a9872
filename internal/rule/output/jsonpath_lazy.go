package output

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"k8s.io/client-go/third_party/forked/golang/template"
	"k8s.io/client-go/util/jsonpath"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// lazyRun applies a template to the text of a body. client-go needs all of it decoded,
// which takes many times as long as everything else that happens to an event.
//
// It covers what templates are meant to do. At an error, or where client-go's result is an
// accident of its code, it gives up, and client-go decides.
type lazyRun struct {
	root   lazyjson.Value
	out    []byte
	escape func(b, text []byte) []byte // appends the text of a value
	gaveUp bool
}

// An action is a part of a template: text, a path to print, or a path to range over.
type action struct {
	text    []byte
	path    []jsonpath.Node
	isRange bool
	body    []action
}

// parseActions takes nodes up to an {end}, and returns that with the rest. It is not ok for what lazyRun does not cover.
func parseActions(nodes []jsonpath.Node) (actions []action, rest []jsonpath.Node, ok bool) {
	for ; len(nodes) > 0; nodes = nodes[1:] {
		a := action{path: nodes[:1]}
		if list, ok := nodes[0].(*jsonpath.ListNode); ok {
			a.path = list.Nodes
		}
		var first jsonpath.Node
		if len(a.path) > 0 {
			first = a.path[0]
		}
		switch first := first.(type) {
		case *jsonpath.TextNode:
			if len(a.path) == 1 {
				a = action{text: []byte(first.Text)}
			}
		case *jsonpath.IdentifierNode:
			if first.Name == "end" {
				return actions, nodes, len(a.path) == 1
			}
			a.path, a.isRange = a.path[1:], true
			if a.body, nodes, ok = parseActions(nodes[1:]); !ok || len(nodes) == 0 {
				return nil, nil, false
			}
		}
		actions = append(actions, a)
	}
	return actions, nil, true
}

// execute reports whether r.out has all that the template prints.
func (r *lazyRun) execute(actions []action, body []byte) bool {
	r.root.Reset(body)
	r.gaveUp = r.root.Kind() != '{'
	r.run(actions, r.root)
	return !r.gaveUp
}

func (r *lazyRun) run(actions []action, at lazyjson.Value) {
	for _, a := range actions {
		switch {
		case r.gaveUp:
		case a.text != nil:
			r.out = append(r.out, a.text...)
		case a.isRange:
			r.runRange(a.body, r.follow(a.path, at))
		default:
			for i, v := range r.follow(a.path, at) {
				if i > 0 {
					r.out = append(r.out, ' ')
				}
				if !r.gaveUp {
					r.print(v)
				}
			}
		}
		r.gaveUp = r.gaveUp || len(r.out) > maxWriteSize
	}
}

func (r *lazyRun) runRange(body []action, over []lazyjson.Value) {
	for _, v := range over {
		r.gaveUp = r.gaveUp || v.Kind() == 'n' || v.Kind() == 0
		r.run(body, v)
	}
	if printed := len(r.out); len(over) == 0 { // client-go runs it once on nothing, which may fail.
		r.run(body, lazyjson.Value{})
		r.out = r.out[:printed]
	}
}

func (r *lazyRun) follow(path []jsonpath.Node, values ...lazyjson.Value) []lazyjson.Value {
	for i, node := range path {
		switch node := node.(type) {
		case *jsonpath.FieldNode:
			values = fieldOfEach(values, node.Value)
		case *jsonpath.ListNode:
			values = r.follow(node.Nodes, values...)
		case *jsonpath.ArrayNode:
			values = r.slices(values, node.Params)
		case *jsonpath.FilterNode:
			values = r.filter(values, node)
		case *jsonpath.WildcardNode:
			r.gaveUp = r.gaveUp || slices.ContainsFunc(values, func(v lazyjson.Value) bool { return v.Kind() == '"' })
			values = appendParts(nil, values, false)
		case *jsonpath.RecursiveNode:
			r.gaveUp = r.gaveUp || i+1 == len(path) || path[i+1].Type() != jsonpath.NodeField
			values = appendParts(nil, values, true)
		case *jsonpath.UnionNode:
			var all []lazyjson.Value
			for _, list := range node.Nodes {
				all = append(all, r.follow(list.Nodes, slices.Clone(values)...)...)
			}
			values = all
		default:
			r.gaveUp = true
		}
	}
	return values
}

// fieldOfEach writes over values.
func fieldOfEach(values []lazyjson.Value, name string) []lazyjson.Value {
	found := values[:0]
	for _, v := range values {
		if field := v.Get(name); field.Kind() != 0 {
			found = append(found, field)
		}
	}
	return found
}

// appendParts appends the members and elements of values or, if deep, each object at or below them.
func appendParts(parts, values []lazyjson.Value, deep bool) []lazyjson.Value {
	for _, v := range values {
		if deep && v.Kind() == '{' {
			parts = append(parts, v)
		}
		for _, part := range v.Parts(make([]lazyjson.Member, 0, 8)) {
			if deep {
				parts = appendParts(parts, []lazyjson.Value{part.Value}, true)
			} else {
				parts = append(parts, part.Value)
			}
		}
	}
	return parts
}

func (r *lazyRun) slices(arrays []lazyjson.Value, params [3]jsonpath.ParamsEntry) (found []lazyjson.Value) {
	for _, array := range arrays {
		if array.Kind() == 'n' {
			continue
		}
		elements := array.AppendMembers(make([]lazyjson.Member, 0, 8))
		bound := func(i, usual int) int {
			switch p := params[i]; {
			case !p.Known:
				return usual
			case i < 2 && p.Value < 0, i == 1 && p.Value == 0 && p.Derived:
				return p.Value + len(elements)
			default:
				return p.Value
			}
		}
		from, to, step := bound(0, 0), bound(1, len(elements)), bound(2, 1)
		if array.Kind() == '[' && from == to {
			break // client-go leaves out the later arrays too.
		}
		if array.Kind() != '[' || from < 0 || from > to || to > len(elements) || step <= 0 || step > math.MaxInt32 {
			r.gaveUp = true
			break
		}
		for i := from; i < to; i += step {
			found = append(found, elements[i].Value)
		}
	}
	return found
}

func (r *lazyRun) filter(arrays []lazyjson.Value, node *jsonpath.FilterNode) (found []lazyjson.Value) {
	for _, array := range arrays {
		r.gaveUp = r.gaveUp || array.Kind() != '['
		for _, element := range array.All() {
			if r.passes(element, node) {
				found = append(found, element)
			}
		}
	}
	return found
}

var comparisons = map[string]func(a, b any) (bool, error){
	"==": func(a, b any) (bool, error) { return template.Equal(a, b) }, "!=": template.NotEqual,
	"<": template.Less, "<=": template.LessEqual, ">": template.Greater, ">=": template.GreaterEqual,
}

func (r *lazyRun) passes(element lazyjson.Value, node *jsonpath.FilterNode) bool {
	if node.Operator == "exists" {
		return len(r.follow(node.Left.Nodes, element)) > 0
	}
	var sides [2]any
	for i, side := range [...]*jsonpath.ListNode{node.Left, node.Right} {
		if sides[i] = constant(side); sides[i] == nil {
			values := r.follow(side.Nodes, element)
			if len(values) == 0 {
				return false
			}
			sides[i], r.gaveUp = values[0].Scalar(), r.gaveUp || len(values) > 1
		}
	}
	passes, err := comparisons[node.Operator](sides[0], sides[1])
	r.gaveUp = r.gaveUp || err != nil
	return passes
}

// constant returns nil for a path.
func constant(list *jsonpath.ListNode) any {
	if len(list.Nodes) != 1 {
		return nil
	}
	switch node := list.Nodes[0].(type) {
	case *jsonpath.TextNode:
		return node.Text
	case *jsonpath.IntNode:
		return node.Value
	case *jsonpath.FloatNode:
		return node.Value
	case *jsonpath.BoolNode:
		return node.Value
	}
	return nil
}

func (r *lazyRun) print(v lazyjson.Value) {
	switch v.Kind() {
	case '"':
		r.out = r.escape(r.out, v.Text())
	case '{', '[':
		text, _, ok := marshalStyle.Append(nil, v)
		r.out, r.gaveUp = r.escape(r.out, text), r.gaveUp || !ok || len(r.out) > maxWriteSize
	case 'n', 't', 'f':
		r.out = append(r.out, v.Raw()...)
	default:
		r.out = fmt.Append(r.out, v.Scalar())
	}
}

// marshalStyle is that of encoding/json.
var marshalStyle = lazyjson.NewStyle(lazyjson.Style{
	Rune: func(b []byte, r rune) []byte {
		if r >= utf8.RuneSelf && r != '\u2028' && r != '\u2029' {
			return utf8.AppendRune(b, r)
		}
		quoted, _ := json.Marshal(string(r)) // A string always encodes.
		return append(b, quoted[1:len(quoted)-1]...)
	},
	Number: func(b []byte, v lazyjson.Value) []byte {
		if text, err := json.Marshal(v.Scalar()); err == nil {
			return append(b, text...)
		}
		return nil
	},
})
