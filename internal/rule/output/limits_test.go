package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/steadywatch/steadywatch"
)

// countingWriter counts what is written to it.
type countingWriter struct{ total, longest int }

func (m *countingWriter) Write(p []byte) (int, error) {
	m.total, m.longest = m.total+len(p), max(m.longest, len(p))
	return len(p), nil
}

func allocated() int {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.TotalAlloc)
}

func repeat(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func TestEveryFormatGrowsWithTheSizeOfTheObject(t *testing.T) {
	long := strings.Repeat("k", 20_000)
	under := func(levels int, key, value string) string {
		return strings.Repeat(`{"`+key+`":`, levels) + value + strings.Repeat("}", levels)
	}
	// Each shape has many values that differ between its two versions.
	for name, shape := range map[string]func(value string) string{
		"a long key above a list":   func(v string) string { return under(1, long, "["+repeat(10_000, v)+"]") },
		"a long key above a map":    func(v string) string { return under(1, long, "{"+repeat(10_000, `"#":`+v)+"}") },
		"a long key above lists":    func(v string) string { return under(1, long, "["+repeat(500, "["+repeat(20, v)+"]")+"]") },
		"a long name of an element": func(v string) string { return `{"l":[{"name":"` + long + `","v":[` + repeat(10_000, v) + `]}]}` },
		"many keys above a list":    func(v string) string { return under(30, long[:600], "["+repeat(10_000, v)+"]") },
		"many long keys":            func(v string) string { return "{" + repeat(100, `"#`+long[:1000]+`":[`+repeat(900, v)+"]") + "}" },
		"deep nesting":              func(v string) string { return under(9_000, "a", "["+repeat(10_000, v)+"]") },
		"many conditions": func(v string) string {
			return `{"status":{"conditions":[` + repeat(5_000, `{"type":"#","status":"`+v+`"}`) + `]}}`
		},
	} {
		for _, e := range []Event{modified(`{}`, shape("1")), modified(shape("0"), shape("1")), modified(shape("0"), `{}`)} {
			size := len(*e.Old) + len(*e.Object)
			for _, format := range []string{"table", "json", "name", "diff", "jsonpath={@}"} {
				var out countingWriter
				p, _ := New(format, &out, Options{Terminal: true})
				before := allocated()
				if err := p.Print(&e); err != nil {
					t.Fatal(err)
				}
				if used := allocated() - before; out.total > 4*size+2*pathAllowance || used > 400*size+8*pathAllowance {
					t.Errorf("%s as %s: %d bytes took %d, and printed %d", name, format, size, used, out.total)
				}
			}
		}
	}
}

func TestOnlyTheValueWithTooManyPathsIsShownWhole(t *testing.T) {
	key, zeros := strings.Repeat("k", 20_000), repeat(10_000, "0")
	got := changesOf(t, Options{}, modified(`{"a":1,"spec":{"z":1}}`, `{"a":2,"spec":{"`+key+`":[`+zeros+`],"z":2}}`))
	if want := "\n  ~ a: 1 → 2\n  + spec." + key + ": [" + strings.ReplaceAll(zeros, ",", ", ") + "]\n  ~ spec.z: 1 → 2\n"; got != want {
		t.Errorf("got %d bytes, want %d: %.100q", len(got), len(want), got)
	}

	key = strings.Repeat("k", pathAllowance+1000)
	got = changesOf(t, Options{}, modified(`{"`+key+`":{"a":1,"b":1}}`, `{"`+key+`":{"a":1,"b":2}}`))
	if got != "\n  ~ "+key+".b: 1 → 2\n" {
		t.Errorf("one change below a long key ends in %q", got[len(got)-40:])
	}
}

func TestALongNameDoesNotWidenLaterRows(t *testing.T) {
	long := sampleEvents[0]
	long.Name = strings.Repeat("x", 66_000)
	got := printAll(t, "table", Options{}, long, sampleEvents[0])
	if !strings.Contains(got[0], long.Name+"  Pending\n") || len(got[0]) > len(long.Name)+200 || len(got[1]) > 100 {
		t.Errorf("the rows have %d and %d bytes", len(got[0]), len(got[1]))
	}
}

func TestAWarningCutsALongName(t *testing.T) {
	e := modified(`{}`, `{"l":[]}`)
	e.Name, e.Err = strings.Repeat("x", 66_000), errors.New("unfit")
	for _, format := range []string{"name", "jsonpath={.l[1]}"} {
		var log strings.Builder
		printAll(t, format, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, e)
		if !strings.Contains(log.String(), "/xxxx") || log.Len() > 1000 {
			t.Errorf("%s logged %d bytes: %.200s", format, log.Len(), &log)
		}
	}
}

// A server can send an object that is deeper than the 10,000 levels of encoding/json.
func TestEveryFormatPrintsTheDeepestObject(t *testing.T) {
	deep := `{"data":` + strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001) + `,"kind":"Pod","n":`
	e := modified(deep+"1}", deep+"2}")
	for format, want := range map[string]string{"table": " web", "json": `"n":2}`, "name": "pod/web\n", "diff": "~ n: 1 → 2", "jsonpath=n={.n}": "n=2"} {
		if got, err := printed(t, format, &e); err != nil || !strings.Contains(got, want) {
			t.Errorf("%s printed %.100q, %v", format, got, err)
		}
	}
}

func TestATemplateThatMultipliesAnObjectIsNotHeldWhole(t *testing.T) {
	const levels, leaf = 60, 1 << 20
	e := modified(`{}`, strings.Repeat(`{"a":`, levels)+`"`+strings.Repeat("x", leaf)+`"`+strings.Repeat("}", levels))
	var out countingWriter
	p, _ := New("jsonpath={..a}", &out, Options{})
	if err := p.Print(&e); err != nil || out.total < levels*leaf || out.longest > maxWriteSize+2*leaf {
		t.Errorf("printed %+v, %v", out, err)
	}

	r, w := io.Pipe()
	r.Close()
	p, _ = New("jsonpath={..a}", w, Options{})
	if err := p.Print(&e); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a write that failed halfway gave %v", err)
	}
}

// hostile has each kind of character that a terminal acts on, as JSON and as text.
const (
	hostileJSON = `\u001b]0;title\u0007\r` + "\x7f\u009b2J\u202e\U000e0001"
	controlText = "\x1b]0;title\a\r\x7f\u009b2J\u202e\U000e0001"
)

func TestNoFormatPassesControlCharactersToATerminal(t *testing.T) {
	object := strings.ReplaceAll(`{"kind":"$","$":["$`+"\x9b"+`"],"status":{"phase":"$"}}`, "$", hostileJSON)
	e := Event{Type: steadywatch.Modified, Namespace: controlText, Name: controlText + "\x9b", Old: body(`{}`), Object: body(object)}
	for _, format := range []string{"table", "json", "name", "diff", "jsonpath={.kind}", "jsonpath={@}", "jsonpath={..}", "jsonpath={range .*}{@}{end}"} {
		got := printAll(t, format, Options{Terminal: true, SeveralNamespaces: true}, e)[0]
		if !strings.Contains(got, `\u009b2J`) || !utf8.ValidString(got) || strings.ContainsFunc(strings.ReplaceAll(got, "\n", ""), hidden) {
			t.Errorf("%s printed %q", format, got)
		}
	}
}

func TestJSONHasTheSameValuesOnATerminal(t *testing.T) {
	e := modified(`{}`, `{"a":"`+hostileJSON+"\xff\x9b"+`"}`)
	for _, terminal := range []bool{false, true} {
		line := printAll(t, "json", Options{Terminal: terminal}, e)[0]
		var got struct{ Object map[string]string }
		err := json.Unmarshal([]byte(line), &got)
		if err != nil || !utf8.ValidString(line) || !reflect.DeepEqual(got.Object, map[string]string{"a": controlText + "\ufffd\ufffd"}) || strings.Contains(line, "\u009b") == terminal {
			t.Errorf("on a terminal %v: printed %q, %v", terminal, line, err)
		}
	}
}

func TestJSONPathKeepsLinesAndItsOwnEscapeCodes(t *testing.T) {
	e := modified(`{}`, `{"a":"1\t2\n\u001b[2J"}`)
	for terminal, value := range map[bool]string{false: "1\t2\n\x1b[2J", true: "1\t2\n" + `\x1b[2J`} {
		got := printAll(t, `jsonpath={"\033[1m"}{.a}{"\033[0m\r\n"}`, Options{Terminal: terminal}, e)[0]
		if want := "\x1b[1m" + value + "\x1b[0m\r\n"; got != want {
			t.Errorf("on a terminal %v: got %q, want %q", terminal, got, want)
		}
	}
}

func hidden(r rune) bool { return !strconv.IsGraphic(r) }
