package output

import (
	"math"
	"slices"

	"k8s.io/client-go/third_party/forked/golang/template"
	"k8s.io/client-go/util/jsonpath"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// follow returns what the steps of a path lead to from each of the values.
func (r *lazyRun) follow(path []jsonpath.Node, values ...lazyjson.Value) []lazyjson.Value {
	for i, node := range path {
		switch node := node.(type) {
		case *jsonpath.FieldNode:
			values = fieldOfEach(values, node.Value)
		case *jsonpath.ListNode:
			values = r.follow(node.Nodes, values...)
		case *jsonpath.ArrayNode:
			values = r.sliceOfEach(values, node.Params)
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

func (r *lazyRun) sliceOfEach(arrays []lazyjson.Value, params [3]jsonpath.ParamsEntry) (found []lazyjson.Value) {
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
