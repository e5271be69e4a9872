package output

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"k8s.io/client-go/util/jsonpath"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// lazyRun applies a template to the text of a body. client-go needs all of it decoded,
// which takes many times as long as everything else that happens to an event.
//
// It covers what templates are meant to do. At an error, or where client-go's result is an
// accident of its code, it gives up, and client-go decides.
type lazyRun struct {
	event  *Event
	body   lazyjson.Body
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
func (r *lazyRun) execute(actions []action, e *Event) bool {
	r.body.Reset(*e.Object)
	r.event, r.gaveUp = e, !r.body.IsObject()
	r.run(actions, nil)
	return !r.gaveUp
}

// run takes the current element of a range, or nil outside one.
func (r *lazyRun) run(actions []action, current *lazyjson.Value) {
	for _, a := range actions {
		switch {
		case r.gaveUp:
		case a.text != nil:
			r.out = append(r.out, a.text...)
		case a.isRange:
			r.runRange(a.body, r.find(a.path, current))
		case current == nil && r.printIdentity(a.path):
		default:
			for i, v := range r.find(a.path, current) {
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
	for i, v := range over {
		r.gaveUp = r.gaveUp || v.Kind() == 'n' || v.Kind() == 0
		r.run(body, &over[i])
	}
	if printed := len(r.out); len(over) == 0 { // client-go runs it once on nothing, which may fail.
		r.run(body, new(lazyjson.Value))
		r.out = r.out[:printed]
	}
}

// printIdentity reports whether the path is to the name or the namespace, and the event has it.
// Most templates ask for those, and for nothing else of the metadata.
func (r *lazyRun) printIdentity(path []jsonpath.Node) bool {
	var text string
	if len(path) == 2 && fieldName(path[0]) == "metadata" {
		switch fieldName(path[1]) {
		case "name":
			text = r.event.Name
		case "namespace":
			text = r.event.Namespace
		}
	}
	if text != "" {
		r.out = r.escape(r.out, []byte(text))
	}
	return text != ""
}

// fieldName is empty for any other node.
func fieldName(node jsonpath.Node) string {
	if field, ok := node.(*jsonpath.FieldNode); ok {
		return field.Value
	}
	return ""
}

// find reads no more of the body than the path needs.
func (r *lazyRun) find(path []jsonpath.Node, current *lazyjson.Value) []lazyjson.Value {
	if current != nil {
		return r.follow(path, *current)
	}
	if len(path) == 0 || fieldName(path[0]) == "" {
		return r.follow(path, r.body.Whole())
	}
	if field := r.body.Get(fieldName(path[0])); field.Kind() != 0 {
		return r.follow(path[1:], field)
	}
	return r.follow(path[1:])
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
		return lazyjson.AppendEscaped(b, string(r))
	},
	Number: func(b []byte, v lazyjson.Value) []byte {
		if text, err := json.Marshal(v.Scalar()); err == nil {
			return append(b, text...)
		}
		return nil
	},
})
