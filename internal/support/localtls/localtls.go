// Package localtls protects a local proxy that holds the user's credentials: it
// listens on loopback only, speaks TLS, and accepts only requests with a random
// token, which it provides in a kubeconfig. In a Pod, clients bring their own tokens
// instead, and find the proxy's authority in a copy of the service account (account.go).
package localtls

import (
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"io"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// Credentials are a proxy's certificate, the authority that signed it, and the token that
// its clients must show.
type Credentials struct {
	certificate tls.Certificate // without the authority
	authority   []byte          // in DER
	token       string
}

// New makes a token, an authority, and a certificate for the loopback addresses and for
// the names of the API server's Service.
//
// In a Pod, a program trusts the authority for every host. So its key signs this one certificate,
// and is not kept.
func New() (*Credentials, error) {
	authority, err := newAuthority()
	if err != nil {
		return nil, err
	}
	return signedBy(authority, rand.Text())
}

// TLSConfig returns the server's side of TLS.
func (c *Credentials) TLSConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.certificate}, MinVersion: tls.VersionTLS12}
}

// Config returns what a client needs to reach the proxy at address, a host and port.
func (c *Credentials) Config(address string) *rest.Config {
	return &rest.Config{
		Host:            "https://" + address,
		BearerToken:     c.token,
		TLSClientConfig: rest.TLSClientConfig{CAData: encodeCertificate(c.authority)},
	}
}

const unauthorized = `{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure",` +
	`"message":"the proxy's token is missing or wrong; use the kubeconfig that it wrote","reason":"Unauthorized","code":401}`

// Require answers 401 to a request without the token, and calls refused. It passes the others to
// next with the token removed, so that it cannot travel any further.
func (c *Credentials) Require(next http.Handler, refused func()) http.Handler {
	want := []byte("Bearer " + c.token)
	return withTokenInHeader(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) != 1 {
			refused()
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, unauthorized)
			return
		}
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}

// withTokenInHeader gives next a copy of each request, whose token is not in a WebSocket's subprotocols.
func withTokenInHeader(next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		wswatch.MoveToken(r.Header)
		next(w, r)
	})
}
