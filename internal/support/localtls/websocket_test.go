package localtls

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
)

func TestATokenInASubprotocolIsCheckedAndRemoved(t *testing.T) {
	c := testkit.Value(New())
	protocol := func(token string) string {
		return "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))
	}
	right, wrong := protocol(c.token), protocol("other")
	for name, test := range map[string]struct {
		protocols     []string
		authorization string
		want          string
	}{
		"right":            {[]string{right + ", watch"}, "", "[watch] []"},
		"on its own line":  {[]string{"watch", right}, "", "[watch] []"},
		"beside a header":  {[]string{wrong + ",watch"}, "Bearer " + c.token, "[watch] []"},
		"wrong":            {[]string{wrong + ", watch"}, "", "refused"},
		"two":              {[]string{right, right, "watch"}, "", "refused"},
		"with no other":    {[]string{right}, "", "refused"},
		"not in base64url": {[]string{right + "!, watch"}, "", "refused"},
	} {
		r, got := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), ""
		wsclient.Handshake(r.Header)
		r.Header["Sec-Websocket-Protocol"] = test.protocols
		r.Header.Set("Authorization", test.authorization)
		next := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			got = fmt.Sprint(r.Header["Sec-Websocket-Protocol"], r.Header["Authorization"])
		})
		c.Require(next, func() { got = "refused" }).ServeHTTP(httptest.NewRecorder(), r)
		testkit.Equal(t, got, test.want, name)

		if name == "right" {
			(&Server{Credentials: c, TokenFile: "token"}).Require(next, nil).ServeHTTP(httptest.NewRecorder(), r)
			testkit.Equal(t, got, "[watch] [Bearer "+c.token+"]", "where the API server checks it")
		}
	}
}
