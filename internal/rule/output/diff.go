package output

import (
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
	"github.com/steadywatch/steadywatch/internal/support/escape"
	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// diff prints a heading for each event, and under a Modified, a line for each
// field that changed.
type diff struct {
	w     io.Writer
	color bool
	buf   []byte
}

func (d *diff) Print(e *Event) error {
	d.buf = d.buf[:0]
	heading := []string{time.Now().Format(time.TimeOnly), eventCell(e), e.Resource.GroupResource().String(), path.Join(e.Namespace, e.Name), statusCell(e)}
	d.line(bold, strings.Join(slices.DeleteFunc(heading, func(s string) bool { return s == "" }), "  "))
	if e.Type == steadywatch.Modified && e.Err == nil {
		d.changes(e)
	}
	_, err := d.w.Write(d.buf)
	return err
}

// line is the only way to the screen, so nothing gets there unescaped.
func (d *diff) line(s style, text string) {
	text = escape.Control(text)
	if d.color {
		text = string(s) + text + string(reset)
	}
	d.buf = append(append(d.buf, text...), '\n')
}

func (d *diff) changes(e *Event) {
	if e.Old == nil {
		d.line(faint, "  (the previous version is not known)")
		return
	}
	isSecret := e.Resource.GroupResource() == secret.Resource
	changes := compare(shownFields(*e.Old, isSecret), shownFields(*e.Object, isSecret))
	if len(changes) == 0 {
		d.line(faint, "  (no change but to resourceVersion or managedFields)")
	}
	for _, c := range changes {
		d.change(c)
	}
}

func (d *diff) change(c change) {
	before, wasText := c.before.(string)
	after, isText := c.after.(string)
	switch {
	case c.before == missing{}:
		d.line(green, "  + "+c.path+": "+formatValue(c.after))
	case c.after == missing{}:
		d.line(red, "  - "+c.path+": "+formatValue(c.before))
	case wasText && isText && strings.Contains(before, "\n") && strings.Contains(after, "\n"):
		d.line(yellow, "  ~ "+c.path+":")
		d.text(before, after)
	default:
		d.line(yellow, "  ~ "+c.path+": "+formatValue(c.before)+" → "+formatValue(c.after))
	}
}

// text shows a file, as in a ConfigMap, from the first line that differs to the last.
func (d *diff) text(before, after string) {
	_, removed, added := trimCommon(strings.Split(before, "\n"), strings.Split(after, "\n"))
	for _, line := range removed {
		d.line(red, "      - "+line)
	}
	for _, line := range added {
		d.line(green, "      + "+line)
	}
}

// shownFields decodes a body, without the fields that change on every write.
func shownFields(body []byte, isSecret bool) tree {
	object, _ := decodeLevel(lazyjson.Of(body), lazyTree).(map[string]tree)
	metadata, ok := open(object["metadata"]).(map[string]tree)
	if ok {
		object["metadata"] = metadata
	}
	delete(metadata, "managedFields")
	delete(metadata, "resourceVersion")
	if isSecret {
		hideValues(object, "data")
		hideValues(object, "stringData")
		// kubectl apply repeats the values in an annotation, and other tools do so
		// in annotations of their own.
		hideValues(metadata, "annotations")
	}
	return object
}

// hideValues hides the values of a field, and keeps their keys.
func hideValues(parent map[string]tree, field string) {
	switch values := open(parent[field]).(type) {
	case nil:
	case map[string]tree:
		for key, value := range values {
			values[key] = hiddenValue{value}
		}
		parent[field] = values
	default:
		parent[field] = hiddenValue{values}
	}
}
