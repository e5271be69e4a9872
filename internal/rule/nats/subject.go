package nats

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// noToken is the token for no namespace, and for the name of a SYNCED event. No other
// text becomes it, since _ is escaped.
const noToken = "_"

const hexDigits = "0123456789ABCDEF"

const (
	// A server closes the connection on a protocol line of 4 KiB, which also holds the reply's subject.
	maxSubjectLength = 3900

	// In a subject that would be longer, a token keeps this many bytes of its text.
	maxTokenText = 256
)

// subjectOf returns PREFIX.RESOURCE.NAMESPACE.NAME. Consumers filter on these, so
// the format must not change.
func subjectOf(prefix string, e *output.Event) string {
	if subject := encodeSubject(prefix, e, maxSubjectLength); len(subject) <= maxSubjectLength {
		return subject
	}
	return encodeSubject(prefix, e, maxTokenText)
}

// encodeSubject cuts each text at limit, and then adds _ and the SHA-256 of all of it.
func encodeSubject(prefix string, e *output.Event, limit int) string {
	b := append(make([]byte, 0, 128), prefix...)
	for _, text := range [...]string{e.Resource.GroupResource().String(), e.Namespace, e.Name} {
		if b = append(b, '.'); text == "" {
			b = append(b, noToken...)
		}
		for _, c := range []byte(text[:min(len(text), limit)]) {
			if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' {
				b = append(b, c)
			} else {
				b = append(b, '%', hexDigits[c>>4], hexDigits[c&15])
			}
		}
		if len(text) > limit {
			b = fmt.Appendf(b, "_%x", sha256.Sum256([]byte(text)))
		}
	}
	return string(b)
}

// matches reports whether a pattern, with NATS's wildcards, takes subject.
func matches(pattern, subject string) bool {
	for want := range strings.SplitSeq(pattern, ".") {
		var token string
		if token, subject, _ = strings.Cut(subject, "."); token == "" || want != token && want != "*" && want != ">" {
			return false
		}
		if want == ">" {
			return true
		}
	}
	return subject == ""
}

// overlaps reports whether pattern takes any subject that begins with prefix.
func overlaps(pattern, prefix string) bool {
	tokens := strings.Split(pattern, ".")
	rest := tokens[min(strings.Count(prefix, ".")+1, len(tokens)-1):]
	return matches(pattern, prefix+"."+strings.Join(rest, "."))
}
