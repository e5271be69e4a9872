package sink

import (
	"fmt"
	"strings"

	"github.com/steadywatch/steadywatch/internal/output"
)

// noToken stands for no namespace, and for the name of a SYNCED event. No other
// text becomes it, since _ is escaped.
const noToken = "_"

// subjectOf returns PREFIX.RESOURCE.NAMESPACE.NAME. Consumers filter on these, so
// the recipe is fixed.
func subjectOf(prefix string, e *output.Event) string {
	b := append(make([]byte, 0, 128), prefix...)
	for _, token := range [...]string{e.Resource.GroupResource().String(), e.Namespace, e.Name} {
		if b = append(b, '.'); token == "" {
			b = append(b, noToken...)
		}
		for _, c := range []byte(token) {
			if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' {
				b = append(b, c)
			} else {
				b = fmt.Appendf(b, "%%%02X", c)
			}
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
