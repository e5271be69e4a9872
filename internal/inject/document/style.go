package document

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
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

func styleOf(d Document, root *node) style {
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
	root := yamlNode(value)
	root.Style = as

	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(s.indent)
	if s.compact {
		encoder.CompactSeqIndent()
	}
	_ = encoder.Encode(root) // What came from JSON can be YAML.
	return out.String()
}

// yamlNode is faster than [yaml.Node.Encode], which writes a text and reads it again.
func yamlNode(value any) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode}
	switch value := value.(type) {
	case object:
		n.Kind = yaml.MappingNode
		for _, key := range slices.SortedFunc(maps.Keys(value), compareKeys) {
			n.Content = append(n.Content, yamlNode(key), yamlNode(value[key]))
		}
	case []any:
		n.Kind = yaml.SequenceNode
		for _, item := range value {
			n.Content = append(n.Content, yamlNode(item))
		}
	case string:
		if n.SetString(value); needsQuotes(value) {
			n.Style = yaml.DoubleQuotedStyle
		}
	case nil:
		n.Value = "null"
	default:
		n.Value = fmt.Sprint(value)
	}
	return n
}

// compareKeys puts first the keys that say what a mapping is.
func compareKeys(a, b string) int {
	lastToFirst := []string{"restartPolicy", "image", "httpGet", "ip", "name"}
	return cmp.Or(slices.Index(lastToFirst, b)-slices.Index(lastToFirst, a), strings.Compare(a, b))
}

// needsQuotes reports whether the library would write a string on several lines, or would leave it without quotes
// though kubectl, which reads YAML 1.1, takes it for a boolean or the merge key.
func needsQuotes(s string) bool {
	return strings.ContainsAny(s, "\n\u0085\u2028\u2029") || slices.Contains([]string{"y", "n", "yes", "no", "on", "off", "<<"}, strings.ToLower(s))
}
