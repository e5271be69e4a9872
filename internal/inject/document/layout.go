package document

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// A node says where a value stands in the text of its document.
type node struct {
	kind       yaml.Kind
	start, end int    // without its anchor and tag
	after      int    // the end of what comes before start: its anchor, its tag, or else the node before it
	anchor     string // its name, if it has one
	flow       bool   // it has brackets or braces
	entries    []entry
}

// An entry is an item of a sequence, or a key of a mapping with its value.
type entry struct {
	start  int // at the dash or the key
	key    string
	keyEnd int // the same as start in a sequence
	value  *node
}

// index returns which entry has a key, or -1. Of two with the same key, the last counts.
func (n *node) index(key string) int {
	for i, e := range slices.Backward(n.entries) {
		if e.key == key {
			return i
		}
	}
	return -1
}

// layout finds the nodes of a document that has a value.
func (d Document) layout() (*node, error) {
	if d.isJSON {
		return jsonNode(jsontext.NewDecoder(strings.NewReader(d.text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), d.text)
	}
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(d.text), &root); err != nil {
		return nil, err
	}
	return (&locator{text: d.text, line: 1, column: 1}).node(root.Content[0], 0), nil
}

// jsonNode reads the next value. The YAML library cannot: it refuses some of JSON's escapes.
func jsonNode(decoder *jsontext.Decoder, text string) (*node, error) {
	next := func() int { return len(text) - len(strings.TrimLeft(text[decoder.InputOffset():], " \t\r\n,:")) }
	n := &node{kind: yaml.ScalarNode, start: next()}
	token, err := decoder.ReadToken()
	switch token.Kind() {
	case '{':
		n.kind, n.flow = yaml.MappingNode, true
	case '[':
		n.kind, n.flow = yaml.SequenceNode, true
	default:
		n.end = int(decoder.InputOffset())
		return n, err
	}
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		e := entry{start: next(), keyEnd: next()}
		if n.kind == yaml.MappingNode {
			if token, err = decoder.ReadToken(); err != nil {
				return nil, err
			}
			e.key, e.keyEnd = token.String(), int(decoder.InputOffset())
		}
		if e.value, err = jsonNode(decoder, text); err != nil {
			return nil, err
		}
		n.entries = append(n.entries, e)
	}
	_, err = decoder.ReadToken()
	n.end = int(decoder.InputOffset())
	return n, err
}

// A locator finds the offsets of YAML nodes, in the order of the text. The library
// gives only the line and the column where each begins.
type locator struct {
	text                 string
	offset, line, column int
}

// node locates y, which comes after the given offset.
func (l *locator) node(y *yaml.Node, after int) *node {
	n := &node{kind: y.Kind, start: l.seek(y), after: after, anchor: y.Anchor, flow: y.Style&yaml.FlowStyle != 0}
	for _, has := range []bool{y.Anchor != "", y.Style&yaml.TaggedStyle != 0} {
		if has {
			n.after = n.start + strings.IndexAny(l.text[n.start:lineEnd(l.text, n.start)]+" ", " \t,]}")
			n.start = l.skip(n.after, "")
		}
	}
	switch y.Kind {
	case yaml.AliasNode:
		n.end = n.start + len("*") + len(y.Value)
	case yaml.ScalarNode:
		if y.Value == "" && y.Style&^yaml.TaggedStyle == 0 { // a null with no text
			n.start = max(n.after, l.offset)
		}
		n.end = l.scalarEnd(y, n.start)
	default:
		l.entries(y, n)
	}
	return n
}

func (l *locator) entries(y *yaml.Node, n *node) {
	n.end = n.start
	// In [a: b], the mapping has no braces.
	brackets := n.flow && (y.Kind == yaml.SequenceNode || strings.HasPrefix(l.text[n.start:], "{"))
	if brackets {
		n.end++
	}
	for i := 0; i < len(y.Content); i++ {
		e := entry{start: l.skip(n.end, ",")}
		e.keyEnd = e.start
		if y.Kind == yaml.MappingNode {
			e.key, e.keyEnd = y.Content[i].Value, l.node(y.Content[i], n.end).end
			i++
		}
		e.value = l.node(y.Content[i], e.keyEnd)
		n.entries, n.end = append(n.entries, e), e.value.end
	}
	if brackets {
		n.end = min(l.skip(n.end, ",")+1, len(l.text))
	}
}

// seek moves on to the start of y. As in the library, a column is a character.
func (l *locator) seek(y *yaml.Node) int {
	for l.offset < len(l.text) && (l.line < y.Line || l.line == y.Line && l.column < y.Column) {
		r, size := utf8.DecodeRuneInString(l.text[l.offset:])
		l.offset, l.column = l.offset+size, l.column+1
		if strings.ContainsRune("\n\u0085\u2028\u2029", r) || r == '\r' && !strings.HasPrefix(l.text[l.offset:], "\n") {
			l.line, l.column = l.line+1, 1
		}
	}
	return l.offset
}

// skip passes white space, comments and the given characters.
func (l *locator) skip(offset int, also string) int {
	for offset < len(l.text) {
		switch c := l.text[offset]; {
		case c == '#':
			offset = lineEnd(l.text, offset)
		case isSpace(c) || strings.IndexByte(also, c) >= 0:
			offset++
		default:
			return offset
		}
	}
	return offset
}

func (l *locator) scalarEnd(y *yaml.Node, start int) int {
	if y.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		quote := l.text[start]
		for i := start + 1; i < len(l.text); i++ {
			if quote == '"' && l.text[i] == '\\' || quote == '\'' && strings.HasPrefix(l.text[i:], "''") {
				i++
			} else if l.text[i] == quote {
				return i + 1
			}
		}
	}
	// The other styles have no escapes, so the text has each word of the value.
	end, isBlock := start, y.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0
	if isBlock {
		end = lineEnd(l.text, start)
	}
	for word := range strings.FieldsSeq(y.Value) {
		end += strings.Index(l.text[end:], word) + len(word)
	}
	if isBlock { // Empty lines at its end may be part of the value.
		words := strings.TrimRight(y.Value, " \t\n")
		lines := strings.Count(strings.TrimSuffix(y.Value[len(words):], "\n"), "\n")
		if words == "" && y.Value != "" {
			lines++
		}
		for range lines {
			end = lineEnd(l.text, end) + len(lineBreak(l.text, end))
		}
		end = lineEnd(l.text, end)
	}
	return end
}
