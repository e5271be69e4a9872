package document

import "strings"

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
