package wire

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The name of an Event or of an RBAC object may have any length, and any byte but
// "/" and "%". See
// https://github.com/kubernetes/apimachinery/blob/v0.34.0/pkg/api/validation/path/name.go#L28

// longestShown is in bytes. It holds a resource, a namespace and a name of the
// usual kinds.
const longestShown = 512

// Shorten cuts a name, or other text from the cluster, to a length that suits an
// error or a log.
func Shorten[S string | []byte](s S) string {
	if len(s) <= longestShown {
		return string(s)
	}
	return fmt.Sprintf("%s… (%d bytes)", strings.ToValidUTF8(string(s[:longestShown]), ""), len(s))
}

// Ambiguous reports whether JSON cannot tell a name from others: it writes each
// byte that is not UTF-8 as U+FFFD.
func Ambiguous(name []byte) bool {
	return !utf8.Valid(name) || bytes.Contains(name, []byte(string(utf8.RuneError)))
}

// AppendUTF8 appends text with U+FFFD for each byte that is not UTF-8, which is
// how the server writes it in JSON.
func AppendUTF8(b, text []byte) []byte {
	if utf8.Valid(text) {
		return append(b, text...)
	}
	for _, r := range string(text) {
		b = utf8.AppendRune(b, r)
	}
	return b
}
