package localtls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// authorityName is the subject of every authority that a proxy has made.
const authorityName = "steadywatch"

// ServiceNames returns the names by which a program in a Pod can call the API server.
func ServiceNames() []string {
	return []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}
}

func newAuthority() (tls.Certificate, error) {
	now := time.Now()
	return sign(&x509.Certificate{
		Subject:   pkix.Name{CommonName: authorityName},
		NotBefore: now.Add(-24 * time.Hour), NotAfter: now.AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, MaxPathLenZero: true,
	}, nil)
}

// signedBy returns credentials with a new certificate, which lasts as long as the authority.
// The authority cannot be the server's certificate too: rustls refuses that.
func signedBy(authority tls.Certificate, token string) (*Credentials, error) {
	certificate, err := sign(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "localhost"},
		NotBefore: authority.Leaf.NotBefore, NotAfter: authority.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		DNSNames:    append(ServiceNames(), "localhost"),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}, &authority)
	if err != nil {
		return nil, err
	}
	return &Credentials{certificate: certificate, authority: authority.Leaf.Raw, token: token}, nil
}

// sign makes a key and its certificate, for servers only. With no parent, the key signs for itself.
func sign(template *x509.Certificate, parent *tls.Certificate) (tls.Certificate, error) {
	// P-256 is cheap, and unlike Ed25519 every language's TLS stack takes it.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("generate the proxy's key: %w", err)
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.ExtKeyUsage, template.BasicConstraintsValid = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, true
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("sign the proxy's certificate: %w", err)
	}
	parsed, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: parsed}, err
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// isProxyAuthority reports whether text, in PEM, begins with an authority that a proxy has made.
func isProxyAuthority(text []byte) bool {
	block, _ := pem.Decode(text)
	if block == nil {
		return false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	return err == nil && certificate.Subject.CommonName == authorityName
}
