package document

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxRounds is far more than any change needs. It ends edits that have no effect.
const maxRounds = 64

var errCannotEdit = errors.New("its YAML cannot be edited without a change of meaning; write it with plain keys, and each merge key (<<) first in its mapping")

// Rewrite returns the text of a document whose value is have, with its separator, changed to mean want.
//
// No YAML library keeps blank lines and indentation, so it changes only the bytes that
// it must. After each round of edits it reads the text again: an edit under an anchor
// also changes the aliases, and the next round corrects those that must not change.
func (d Document) Rewrite(have, want any) (string, error) {
	for range maxRounds {
		if Equal(have, want) {
			return d.before + d.text, nil
		}
		root, err := d.layout()
		if err != nil {
			return "", err
		}
		e := &editor{text: d.text, style: styleOf(d, root)}
		e.update(root, have, want)
		d.text = e.apply()
		if have, err = d.Value(); err != nil {
			break
		}
	}
	return "", errCannotEdit
}

// An edit replaces the text between two offsets.
type edit struct {
	start, end int
	text       string
}

// An editor collects one round of edits.
type editor struct {
	style
	text  string
	edits []edit
	// copies write out what an alias or a merge key stands for. They wait for the other
	// edits, which may give the anchor the right value.
	copies []edit
}

func (e *editor) apply() string {
	edits := e.edits
	if edits == nil {
		edits = e.copies
	}
	// At one offset, the edit of an inner node comes first.
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for _, edit := range edits {
		if edit.start >= done { // If not, it is left for the next round.
			out.WriteString(e.text[done:edit.start])
			out.WriteString(strings.ReplaceAll(edit.text, "\n", e.lineBreak))
			done = edit.end
		}
	}
	return out.String() + e.text[done:]
}

// update edits the entries of a collection. It returns false if n must be replaced as a whole.
func (e *editor) update(n *node, have, want any) bool {
	if len(n.entries) == 0 {
		return false
	}
	switch want := want.(type) {
	case object:
		if have, ok := have.(object); ok && n.kind == yaml.MappingNode && len(want) > 0 {
			e.updateMapping(n, have, want)
			return true
		}
	case []any:
		if have, ok := have.([]any); ok && len(have) == len(n.entries) && len(want) > 0 {
			e.updateSequence(n, have, want)
			return true
		}
	}
	return false
}

func (e *editor) updateMapping(n *node, have, want object) {
	keys := maps.Clone(have)
	maps.Copy(keys, want)
	added, copied, removed := object{}, object{}, -1
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if Equal(have[key], want[key]) {
			continue
		}
		i := n.index(key)
		switch _, merged := have[key]; {
		case i < 0 && merged:
			copied[key] = want[key]
		case i < 0:
			added[key] = want[key]
		case want[key] == nil:
			removed = i
		default:
			e.set(n, n.entries[i], have[key], want[key])
		}
	}
	if len(copied) > 0 {
		e.copies = append(e.copies, e.insert(n, len(n.entries), copied))
	}
	if len(added) > 0 {
		e.edits = append(e.edits, e.insert(n, len(n.entries), added))
	} else if removed >= 0 {
		e.edits = append(e.edits, e.remove(n, removed))
	}
}

// updateSequence takes items with the same name for the same item.
func (e *editor) updateSequence(n *node, have, want []any) {
	inserted, removed := false, -1
	insert := func(i int, items []any) {
		if len(items) > 0 {
			e.edits, inserted = append(e.edits, e.insert(n, i, items)), true
		}
	}
	for i, item := range have {
		j := slices.IndexFunc(want, func(other any) bool { return Equal(identity(item), identity(other)) })
		if j < 0 {
			removed = i
			continue
		}
		insert(i, want[:j])
		if !Equal(item, want[j]) {
			e.set(n, n.entries[i], item, want[j])
		}
		want = want[j+1:]
	}
	insert(len(have), want)
	if !inserted && removed >= 0 {
		e.edits = append(e.edits, e.remove(n, removed))
	}
}

func identity(item any) any {
	if o, ok := item.(object); ok {
		return o["name"]
	}
	return item
}

// set gives an entry of parent another value.
func (e *editor) set(parent *node, entry entry, have, want any) {
	switch {
	case e.update(entry.value, have, want):
	case entry.value.kind == yaml.AliasNode:
		e.copies = append(e.copies, e.replace(parent, entry, want)...)
	default:
		e.edits = append(e.edits, e.replace(parent, entry, want)...)
	}
}

// replace writes the value of an entry anew, and keeps its anchor and its comments.
func (e *editor) replace(parent *node, entry entry, want any) []edit {
	old, inMapping := entry.value, parent.kind == yaml.MappingNode
	start, head := entry.keyEnd, "" // An item of a sequence has no key, so that is where it begins.
	if inMapping {
		head = ": "
	} else if !parent.flow {
		head = "- "
	}
	if old.anchor != "" {
		head += "&" + old.anchor + " "
	}
	fillsEmpty := len(old.entries) == 0 && hasEntries(want)
	hasComment := fillsEmpty && strings.Contains(e.text[start:old.end], "#")
	switch {
	case hasComment && old.flow: // The comment stays before the closing bracket.
		text := e.flow(want, "")
		return []edit{{old.start, old.start + 1, text[:len(text)-1]}}
	case hasComment:
		return []edit{{old.start, old.end, e.flow(want, "")}}
	case parent.flow:
		return []edit{{start, old.end, head + e.flow(want, e.indentOf(entry))}}
	case !hasEntries(want):
		return []edit{{start, old.end, head + e.flow(want, "")}}
	case !inMapping && old.anchor == "":
		return []edit{{start, old.end, strings.TrimSpace(e.block([]any{want}, e.column(entry)))}}
	}
	column := e.column(entry)
	if _, isList := want.([]any); !isList || !e.compact || !inMapping {
		column += e.indent
	}
	end := lineEnd(e.text, old.end) // A comment stays on its line.
	return []edit{{start, old.end, strings.TrimSpace(head)}, {end, end, e.block(want, column)}}
}

// insert adds the entries of a collection to n, before its entry i.
func (e *editor) insert(n *node, i int, entries any) edit {
	if !n.flow {
		end := n.after
		if i > 0 {
			end = n.entries[i-1].value.end
		}
		end = lineEnd(e.text, end)
		return edit{end, end, e.block(entries, e.column(n.entries[0]))}
	}
	indent := e.indentOf(n.entries[0])
	text := e.flow(entries, strings.TrimSuffix(indent, e.jsonIndent))
	text, comma := strings.TrimSpace(text[1:len(text)-1]), ","+cmp.Or(indent, " ")
	if i == 0 {
		return edit{n.entries[0].start, n.entries[0].start, text + comma}
	}
	end := n.entries[i-1].value.end
	return edit{end, end, comma + text}
}

// remove takes entry i out of n, which has another.
func (e *editor) remove(n *node, i int) edit {
	entry := n.entries[i]
	switch {
	case !n.flow && e.indentOf(entry) != "":
		start := len(strings.TrimSuffix(e.text[:lineStart(e.text, entry.start)], e.lineBreak))
		return edit{start, lineEnd(e.text, entry.value.end), ""}
	case i > 0:
		return edit{n.entries[i-1].value.end, entry.value.end, ""}
	case len(n.entries) > 1:
		return edit{entry.start, n.entries[1].start, ""}
	}
	return edit{entry.start, entry.value.end, ""}
}

func (e *editor) column(entry entry) int { return entry.start - lineStart(e.text, entry.start) }

// indentOf returns a line break and the white space before an entry, if it is the first on its line.
func (e *editor) indentOf(entry entry) string {
	before := strings.TrimRight(e.text[:entry.start], " \t")
	if !strings.HasSuffix(before, "\n") && !strings.HasSuffix(before, "\r") {
		return ""
	}
	return "\n" + e.text[len(before):entry.start]
}
