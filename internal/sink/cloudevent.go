package sink

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/steadywatch/steadywatch/internal/output"
)

// setCloudEvent describes e in the binary mode of CloudEvents 1.0, which leaves
// the body plain JSON for the receivers that know nothing of CloudEvents.
//
// Receivers drop repeats by source and ID, so the source is the same in every
// run and replica.
func setCloudEvent(h http.Header, e *output.Event) {
	h.Set("Content-Type", "application/json")
	h.Set("Ce-Specversion", "1.0")
	h.Set("Ce-Id", e.ID)
	h.Set("Ce-Type", "steadywatch."+strings.ToLower(string(e.Type)))
	h.Set("Ce-Source", percentEncode("/steadywatch/"+e.Resource.GroupResource().String()))
	if subject := strings.Trim(e.Namespace+"/"+e.Name, "/"); subject != "" {
		h.Set("Ce-Subject", percentEncode(subject))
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
