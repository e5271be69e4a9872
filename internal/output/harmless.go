package output

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Harmless returns s with everything that a terminal would act on, rather than
// show, spelled as a Go escape: control characters, line breaks, marks that
// reverse the direction of text, and bytes that are not UTF-8.
func Harmless(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, hidden) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		char := s[:size]
		if hidden(r) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		b.WriteString(char)
		s = s[size:]
	}
	return b.String()
}

func hidden(r rune) bool { return !strconv.IsGraphic(r) }
