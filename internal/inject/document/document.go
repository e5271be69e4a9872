// Package document reads a file of YAML documents or JSON values, and changes their values. The rest of the text
// stays as it is written: comments, blank lines, indentation, quotes and the order of keys.
package document

import (
	"bytes"
	"encoding/json"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// A Document is one YAML document or JSON value of the input.
type Document struct {
	Line int // of the input, where it begins

	before string // what separates it from the one before
	text   string
	isJSON bool
}

// Split cuts the input into documents. Joined again they are the input, in UTF-8.
func Split(input []byte) ([]Document, error) {
	if !bytes.HasPrefix(input, []byte(byteOrderMark)) { // Windows PowerShell writes UTF-16.
		var err error
		if input, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), input); err != nil {
			return nil, err
		}
	}
	var documents []Document
	line := 1
	add := func(before, text string, isJSON bool) {
		documents = append(documents, Document{line, before, text, isJSON})
		line += strings.Count(text, "\n")
	}
	for rest := string(input); rest != ""; {
		before := separator(rest)
		end := nextSeparator(rest, len(before))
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

// nextSeparator returns where the first later line with a separator begins, or the end of the text.
func nextSeparator(text string, offset int) int {
	for {
		offset = min(lineEnd(text, offset)+1, len(text))
		if offset == len(text) || separator(text[offset:]) != "" {
			return offset
		}
	}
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
