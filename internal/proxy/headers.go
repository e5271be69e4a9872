package proxy

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// otherHeaders returns the headers of a list or a watch that mean nothing to the proxy, such as
// Audit-ID and traceparent. They go with each request that it makes for that one.
func otherHeaders(all http.Header) http.Header {
	hop := strings.FieldsFunc(strings.Join(all["Connection"], ","), func(r rune) bool { return r == ',' || r == ' ' })
	other := maps.Clone(all)
	maps.DeleteFunc(other, func(name string, _ []string) bool {
		switch name {
		case "Authorization", "Accept", "Accept-Encoding", "Content-Length", "Expect",
			"Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
			return true
		}
		return isCondition(name) || impersonates(name) || strings.HasPrefix(name, "Proxy-") || strings.HasPrefix(name, "Sec-Websocket-") ||
			slices.ContainsFunc(hop, func(h string) bool { return strings.EqualFold(h, name) })
	})
	return other
}

func isCondition(header string) bool { return header == "Range" || strings.HasPrefix(header, "If-") }

// listRequest returns a list as the client has sent it.
func listRequest(r *http.Request, c *clientRequest) api.Request {
	request := c.upstream(r)
	request.RawQuery, request.Header = r.URL.RawQuery, http.Header{"Accept": r.Header["Accept"]}
	maps.Copy(request.Header, c.selection.Extra.Header)
	for name, values := range r.Header {
		if isCondition(name) {
			request.Header[name] = values
		}
	}
	if declinesGzip(r) {
		request.Header.Set("Accept-Encoding", "identity")
	}
	return request
}

// declinesGzip reports whether the client wants no compression, which costs the server time. net/http
// would ask for it. For a client in this process, the configuration decides.
func declinesGzip(r *http.Request) bool {
	return r.RequestURI != "" && !strings.Contains(strings.Join(r.Header["Accept-Encoding"], ","), "gzip")
}
