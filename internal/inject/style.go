package inject

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A style writes new values as a document writes its own.
type style struct {
	lineBreak  string
	indent     int  // of a mapping in a mapping
	compact    bool // the dashes of a sequence are under its key
	isJSON     bool
	jsonIndent string
}

func styleOf(d document, root *node) style {
	e := editor{text: d.text}
	s := style{lineBreak: cmp.Or(lineBreak(d.text, root.start), "\n"), isJSON: d.isJSON}
	if d.isJSON {
		s.jsonIndent = strings.TrimPrefix(e.indentOf(root.entries[0]), "\n")
	}
	// The first mapping and the first sequence decide.
	sawSequence := false
	var visit func(*node)
	visit = func(n *node) {
		for _, entry := range n.entries {
			inner := entry.value
			if inner.flow || len(inner.entries) == 0 {
				continue
			}
			switch indent := e.column(inner.entries[0]) - e.column(entry); {
			case n.kind != yaml.MappingNode:
			case inner.kind == yaml.MappingNode:
				s.indent = cmp.Or(s.indent, indent)
			case !sawSequence:
				s.compact, sawSequence = indent == 0, true
			}
			visit(inner)
		}
	}
	visit(root)
	s.indent = max(s.indent, 2)
	return s
}

// block writes the entries of a collection at a column, with a line break before each line.
func (s style) block(value any, column int) string {
	var out strings.Builder
	for line := range strings.Lines(s.encode(value, 0)) {
		out.WriteString("\n" + strings.Repeat(" ", column) + strings.TrimSuffix(line, "\n"))
	}
	return out.String()
}

// flow writes a value on one line. JSON takes several, if indent has a line break to begin them with.
func (s style) flow(value any, indent string) string {
	if !s.isJSON {
		// Inside brackets more strings need quotes.
		text := strings.TrimSpace(s.encode([]any{value}, yaml.FlowStyle))
		return text[1 : len(text)-1]
	}
	text, _ := json.Marshal(value) // The value came from JSON.
	if prefix, ok := strings.CutPrefix(indent, "\n"); ok {
		text, _ = json.MarshalIndent(value, prefix, s.jsonIndent)
	}
	return string(text)
}

func (s style) encode(value any, as yaml.Style) string {
	var root yaml.Node
	_ = root.Encode(value) // What came from JSON can be YAML.
	arrange(&root)
	root.Style = as

	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(s.indent)
	if s.compact {
		encoder.CompactSeqIndent()
	}
	_ = encoder.Encode(&root)
	return out.String()
}

// arrange puts first the keys that say what a mapping is, and each string on one line.
func arrange(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && strings.ContainsAny(n.Value, "\n\u0085\u2028\u2029") {
		n.Style = yaml.DoubleQuotedStyle
	}
	if n.Kind == yaml.MappingNode {
		rank := func(pair []*yaml.Node) int {
			return -slices.Index([]string{"restartPolicy", "image", "httpGet", "ip", "name"}, pair[0].Value)
		}
		n.Content = slices.Concat(slices.SortedStableFunc(slices.Chunk(n.Content, 2), func(a, b []*yaml.Node) int { return rank(a) - rank(b) })...)
	}
	for _, inner := range n.Content {
		arrange(inner)
	}
}
