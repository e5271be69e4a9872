package inject

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const byteOrderMark = "\ufeff"

// A document is one YAML document or JSON value of the input.
type document struct {
	before string // what separates it from the one before
	text   string
	isJSON bool
	line   int // of the input, where text begins
}

// split cuts the input into documents. Joined again they are the input, in UTF-8.
func split(input []byte) ([]document, error) {
	if !bytes.HasPrefix(input, []byte(byteOrderMark)) { // Windows PowerShell writes UTF-16.
		var err error
		if input, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), input); err != nil {
			return nil, err
		}
	}
	var documents []document
	line := 1
	add := func(before, text string, isJSON bool) {
		documents = append(documents, document{before, text, isJSON, line})
		line += strings.Count(text, "\n")
	}
	for rest := string(input); rest != ""; {
		before := separator(rest)
		end := len(before)
		for {
			if end = lineEnd(rest, end); end == len(rest) {
				break
			}
			if end++; separator(rest[end:]) != "" {
				break
			}
		}
		text := rest[len(before):end]
		rest = rest[end:]

		values := jsonValues(text)
		if values == nil {
			add(before, text, false)
		}
		for _, value := range values {
			add(before, value, true)
			before = ""
		}
	}
	return documents, nil
}

// separator returns the marks at the start of a line that begin or end a document. Files
// that were joined may have a byte order mark each.
func separator(line string) string {
	rest := strings.TrimPrefix(line, byteOrderMark)
	if (strings.HasPrefix(rest, "---") || strings.HasPrefix(rest, "...")) && (len(rest) == 3 || isSpace(rest[3])) {
		rest = rest[3:]
	}
	return line[:len(line)-len(rest)]
}

// jsonValues cuts text into JSON objects, as jq prints them. It returns nil for any other text.
func jsonValues(text string) (values []string) {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return nil
	}
	decoder, start := json.NewDecoder(strings.NewReader(text)), 0
	for start < len(text) {
		if decoder.Decode(new(json.RawMessage)) != nil {
			return nil
		}
		end := len(text) - len(strings.TrimLeft(text[decoder.InputOffset():], " \t\r\n"))
		values, start = append(values, text[start:end]), end
	}
	return values
}

// value returns what the document means to kubectl.
func (d document) value() (value any, err error) {
	if d.isJSON {
		err = utiljson.Unmarshal([]byte(d.text), &value)
		return value, err
	}
	text := d.text
	if lineEnd(text, max(len(text)-1, 0)) == len(text) {
		text += "\n" // as kubectl does; it is part of a block scalar at the end
	}
	if yaml.Unmarshal([]byte(text), &value) == nil {
		return value, nil
	}
	// With these lines before it, the error's line is that of the input.
	err = yaml.Unmarshal([]byte(strings.Repeat("\n", d.line-1)+text), &value)
	return nil, fmt.Errorf("it is not YAML or JSON: %s", strings.TrimPrefix(fmt.Sprint(err), "error converting YAML to JSON: yaml: "))
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

// lineStart returns where the line with this offset begins.
func lineStart(text string, offset int) int { return strings.LastIndexAny(text[:offset], "\r\n") + 1 }

// lineEnd returns where the line with this offset has its line break.
func lineEnd(text string, offset int) int {
	if i := strings.IndexAny(text[offset:], "\r\n"); i >= 0 {
		return offset + i
	}
	return len(text)
}

// lineBreak returns the line break at the end of the line with this offset.
func lineBreak(text string, offset int) string {
	rest := text[lineEnd(text, offset):]
	if strings.HasPrefix(rest, "\r\n") {
		return "\r\n"
	}
	return rest[:min(len(rest), 1)]
}
