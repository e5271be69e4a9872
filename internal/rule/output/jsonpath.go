package output

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/jsonpath"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/escape"
	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// maxWriteSize is how much of one event's text is held. A template that descends
// with ".." prints a nested value once for each level above it.
const maxWriteSize = 16 << 20

// jsonPath applies a template to each event's object, as kubectl get -w does: a
// missing key prints nothing, and nothing is added, not even a newline.
type jsonPath struct {
	w        io.Writer
	template string
	literals []string // the template's own text, which may hold escape codes
	terminal bool
	log      *slog.Logger
	warnings rate.Sometimes

	actions []action // nil if lazy cannot run the template
	lazy    lazyRun

	buf     []byte
	failure error // of w
}

func newJSONPath(w io.Writer, template string, opts Options) (Printer, error) {
	if template == "" {
		return nil, errors.New(`jsonpath needs a template, as in jsonpath='{.metadata.name}{"\n"}'`)
	}
	var check templateCheck
	parsed, err := jsonpath.Parse("", template)
	if err == nil {
		err = check.node(parsed.Root)
	}
	if err != nil {
		return nil, fmt.Errorf("invalid jsonpath template %q: %w", template, err)
	}
	p := &jsonPath{
		w: w, template: template, literals: check.literals, terminal: opts.Terminal,
		log: opts.Logger, warnings: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	if actions, rest, ok := parseActions(parsed.Root.Nodes); ok && len(rest) == 0 {
		p.actions, p.lazy.escape = actions, p.appendResult
	}
	return p, nil
}

// Print logs an object that the template does not fit. kubectl would exit, but
// here a restart from saved state would only get the same object again.
func (p *jsonPath) Print(e *Event) error {
	if e.Type == steadywatch.Synced {
		logSynced(p.log, e)
		return nil
	}
	p.buf, p.failure = p.buf[:0], nil
	if p.lazy.out = p.buf; p.actions != nil && p.lazy.execute(p.actions, e) {
		p.buf = p.lazy.out
		return p.flush()
	}
	err := p.execute(*e.Object)
	if p.failure != nil {
		return p.failure
	}
	if err != nil {
		cause := "a value has the wrong type" // client-go's text may quote it
		if strings.HasPrefix(err.Error(), "array index out of bounds") {
			cause = err.Error()
		}
		p.warnings.Do(func() {
			p.log.Warn("the jsonpath template does not fit; nothing is printed", "object", wire.Shorten(path.Join(e.Namespace, e.Name)), "error", cause)
		})
		return nil
	}
	return p.flush()
}

// Write takes the text of one result.
func (p *jsonPath) Write(text []byte) (int, error) {
	if p.buf = p.appendResult(p.buf, text); len(p.buf) > maxWriteSize {
		return len(text), p.flush()
	}
	return len(text), nil
}

func (p *jsonPath) appendResult(b, text []byte) []byte {
	if p.terminal && !slices.Contains(p.literals, string(text)) {
		return append(b, escape.Lines(string(text))...)
	}
	return append(b, text...)
}

func (p *jsonPath) flush() error {
	_, p.failure = p.w.Write(p.buf)
	p.buf = p.buf[:0]
	return p.failure
}

func (p *jsonPath) execute(body []byte) (err error) {
	defer func() {
		// client-go panics when a range indexes a null, or the stand-in for an empty list.
		if recover() != nil {
			err = errors.New("a null is indexed")
		}
	}()
	// A JSONPath keeps the state of its ranges from one run to the next, so each
	// object gets a new one.
	template := jsonpath.New("").AllowMissingKeys(true)
	if err := template.Parse(p.template); err != nil {
		return err
	}
	return template.Execute(p, decodeTree(lazyjson.Of(body)))
}

// templateCheck finds the mistakes that client-go only finds once an object
// leads it there.
type templateCheck struct {
	openRanges int
	literals   []string
}

func (c *templateCheck) node(node jsonpath.Node) error {
	switch node := node.(type) {
	case *jsonpath.ListNode:
		for _, child := range node.Nodes {
			if err := c.node(child); err != nil {
				return err
			}
		}
	case *jsonpath.FilterNode:
		if !slices.Contains([]string{"exists", "==", "!=", "<", "<=", ">", ">="}, node.Operator) {
			return fmt.Errorf("unknown operator %q", node.Operator)
		}
		return errors.Join(c.node(node.Left), c.node(node.Right))
	case *jsonpath.TextNode:
		c.literals = append(c.literals, node.Text)
	case *jsonpath.IdentifierNode:
		return c.word(node.Name)
	}
	return nil
}

func (c *templateCheck) word(word string) error {
	switch {
	case word == "range":
		c.openRanges++
	case word != "end":
		return fmt.Errorf("unknown word %q: a field starts with a dot, and a string is quoted", word)
	case c.openRanges == 0:
		return errors.New("{end} has no {range}")
	default:
		c.openRanges--
	}
	return nil
}
