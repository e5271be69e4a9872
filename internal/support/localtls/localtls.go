// Package localtls protects a local proxy that holds the user's credentials: it
// listens on loopback only, speaks TLS, and accepts only requests with a random
// token, which it provides in a kubeconfig.
package localtls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// Credentials are a proxy's certificate and the token that its clients must show.
type Credentials struct {
	certificate tls.Certificate
	token       string
}

// New makes a new token and a self-signed certificate for
// localhost, 127.0.0.1 and ::1.
func New() (*Credentials, error) {
	// P-256 is cheap, and unlike Ed25519 every language's TLS stack takes it.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate the proxy's key: %w", err)
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "steadywatch"},
		NotBefore:             now.Add(-24 * time.Hour),
		NotAfter:              now.AddDate(10, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA:                  true,
		BasicConstraintsValid: true,
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("sign the proxy's certificate: %w", err)
	}
	return &Credentials{
		certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		token:       rand.Text(),
	}, nil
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
		TLSClientConfig: rest.TLSClientConfig{CAData: c.certificatePEM()},
	}
}

const unauthorized = `{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure",` +
	`"message":"the proxy's token is missing or wrong; use the kubeconfig that it wrote","reason":"Unauthorized","code":401}`

// Require answers 401 to a request without the token. It passes the others to
// next with the token removed, so that it cannot travel any further.
func (c *Credentials) Require(next http.Handler) http.Handler {
	want := []byte("Bearer " + c.token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) != 1 {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, unauthorized)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}

func (c *Credentials) certificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.certificate.Certificate[0]})
}
