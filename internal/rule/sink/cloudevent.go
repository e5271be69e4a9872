package sink

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// maxHeaderLength bounds a value that comes from the cluster. Many servers take
// 8 KiB of headers in all, and the user's tokens need their share.
const maxHeaderLength = 2 << 10

// setCloudEvent describes e in the binary mode of CloudEvents 1.0, which leaves
// the body plain JSON for the receivers that know nothing of CloudEvents.
//
// Receivers drop repeats by source and ID, so the source is the same in every
// run and replica.
func setCloudEvent(h http.Header, id string, e *output.Event) {
	h.Set("Content-Type", "application/json")
	h.Set("Ce-Specversion", "1.0")
	h.Set("Ce-Id", id)
	h.Set("Ce-Type", "steadywatch."+strings.ToLower(string(e.Type)))
	h.Set("Ce-Source", percentEncode("/steadywatch/"+e.Resource.GroupResource().String()))
	if subject := strings.Trim(e.Namespace+"/"+e.Name, "/"); subject != "" {
		encoded := percentEncode(subject)
		if len(encoded) > maxHeaderLength {
			encoded = percentEncode(abbreviate(subject))
		}
		h.Set("Ce-Subject", encoded)
	}
}

// percentEncode escapes just what the HTTP binding asks for. net/url would escape
// more, and not every receiver decodes.
func percentEncode(s string) string {
	var b []byte
	for _, c := range []byte(s) {
		if c <= ' ' || c > '~' || c == '"' || c == '%' {
			b = fmt.Appendf(b, "%%%02X", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}
