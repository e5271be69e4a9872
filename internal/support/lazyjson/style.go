package lazyjson

import (
	"encoding/json"
	"unicode/utf8"
)

// A Style is a way to write values with no white space, and with the members of each object in order.
type Style struct {
	EscapedQuotes bool // around a string
	TrailingComma bool

	// Rune appends a character of a string. It must write the printable ones of ASCII as they are, except for "\<>&.
	Rune func(b []byte, r rune) []byte

	// Number appends a number, or returns nil to give up. It does not get a short one in its simplest form, which is copied.
	Number func(b []byte, v Value) []byte

	ascii [utf8.RuneSelf]string
}

// NewStyle prepares s for use.
func NewStyle(s Style) *Style {
	for r := range s.ascii {
		s.ascii[r] = string(s.Rune(nil, rune(r)))
	}
	return &s
}

// AppendEscaped appends what encoding/json writes between the quotes of a string.
func AppendEscaped(b []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return append(b, quoted[1:len(quoted)-1]...)
}

func (s *Style) appendQuote(b []byte) []byte {
	if s.EscapedQuotes {
		return append(b, '\\', '"')
	}
	return append(b, '"')
}

func (s *Style) appendRune(b []byte, r rune) []byte {
	if r < utf8.RuneSelf {
		return append(b, s.ascii[r]...)
	}
	return s.Rune(b, r)
}

// AppendText appends valid UTF-8 as a string.
func (s *Style) AppendText(b, text []byte) []byte {
	b = s.appendQuote(b)
	for i := 0; ; {
		if b, i = appendPlain(b, text, i); i == len(text) {
			return s.appendQuote(b)
		}
		r, size := utf8.DecodeRune(text[i:])
		b, i = s.appendRune(b, r), i+size
	}
}
