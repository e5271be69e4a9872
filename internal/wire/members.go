package wire

import (
	"bytes"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// The functions here find their way through JSON that is known to be valid, and
// so need only count brackets. Each takes the text from the start of a value
// onward and ignores what follows the value, which lets a caller stop early
// without anyone having looked for the end.

// members yields the name of each member of an object, and the text from its
// value onward. It yields nothing for other values.
func members(b []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if len(b) == 0 || b[0] != '{' {
			return
		}
		for b = skipSpace(b[1:]); b[0] == '"'; {
			value := skipSpace(skipSpace(b[stringEnd(b):])[1:])
			if !yield(text(b), value) {
				return
			}
			if b = skipSpace(value[valueEnd(value):]); b[0] == ',' {
				b = skipSpace(b[1:])
			}
		}
	}
}

// member returns the text from the named member's value onward, or nil.
func member(b []byte, name string) []byte {
	for n, value := range members(b) {
		if string(n) == name {
			return value
		}
	}
	return nil
}

// text returns the content of a string, and nil for other values.
func text(b []byte) []byte {
	if len(b) == 0 || b[0] != '"' {
		return nil
	}
	quoted := b[:stringEnd(b)]
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	// The only error left is invalid UTF-8, which is replaced.
	unquoted, _ := jsontext.AppendUnquote(nil, quoted)
	return unquoted
}

// whole returns a member's value or an array's element, without what follows.
func whole(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b[:valueEnd(b)]
}

func skipSpace(b []byte) []byte {
	for b[0] <= ' ' {
		b = b[1:]
	}
	return b
}

func stringEnd(b []byte) int {
	for i := 1; ; i++ {
		switch b[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
}

// valueEnd returns the length of a member's value.
func valueEnd(b []byte) int {
	for i, depth := 0, 0; ; i++ {
		switch b[i] {
		case '"':
			i += stringEnd(b[i:]) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return i
			}
			depth--
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
}
