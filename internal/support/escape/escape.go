// Package escape keeps text from the cluster from acting on a terminal.
package escape

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Control returns s with everything that a terminal would act on, rather than
// show, written as a Go escape: control characters, line breaks, marks that
// reverse the direction of text, and bytes that are not UTF-8.
func Control(s string) string { return escapeHidden(s, "", goEscape) }

// Lines is [Control] for text that keeps its lines and tabs.
func Lines(s string) string { return escapeHidden(s, "\n\t", goEscape) }

// JSON returns a writer for whole lines of JSON, which escapes the rest of
// what [Control] would. JSON itself asks for that only below U+0020, which leaves
// U+009B, a terminal's "ESC [" in one character. The values stay the same.
func JSON(w io.Writer) io.Writer { return jsonWriter{w} }

type jsonWriter struct{ w io.Writer }

func (j jsonWriter) Write(lines []byte) (int, error) {
	const whiteSpace = "\n\t\r" // Unescaped, these occur only between values.
	if _, err := io.WriteString(j.w, escapeHidden(string(lines), whiteSpace, jsonEscape)); err != nil {
		return 0, err
	}
	return len(lines), nil
}

// escapeHidden escapes each hidden character that is not one of kept.
func escapeHidden(s, kept string, escapeChar func(char string) string) string {
	if isPrintableASCII(s) {
		return s
	}
	unwanted := func(r rune) bool { return !strconv.IsGraphic(r) && !strings.ContainsRune(kept, r) }
	if utf8.ValidString(s) && !strings.ContainsFunc(s, unwanted) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		char := s[:size]
		if unwanted(r) || !utf8.ValidString(char) {
			char = escapeChar(char)
		}
		b.WriteString(char)
		s = s[size:]
	}
	return b.String()
}

func isPrintableASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

func goEscape(char string) string { return strings.Trim(strconv.Quote(char), `"`) }

func jsonEscape(char string) (escaped string) {
	for _, unit := range utf16.Encode([]rune(char)) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}
