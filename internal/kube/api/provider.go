package api

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"reflect"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// provider is client-go's side of a plugin. It keeps a result until that expires, and runs
// the plugin under a lock and without a context. See
// https://github.com/kubernetes/client-go/blob/v0.34.0/plugin/pkg/client/auth/exec/exec.go#L381
type provider struct {
	server string
	config *transport.Config
}

// newProvider returns the provider that all equal configurations in the process share, or
// else a separate auth provider. client-go never frees either.
func newProvider(from *rest.Config, separate bool) (*provider, error) {
	server, err := ServerURL(from)
	if err != nil {
		return nil, err
	}
	config := *from
	config.WrapTransport = nil
	if separate {
		config.Host += "#" + rand.Text()
	}
	tc, err := config.TransportConfig()
	return &provider{serverName(server), tc}, err
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// ask gives the plugin's transport, which is all that client-go offers, a request that goes
// nowhere. It then reads the header that was added.
func (p *provider) ask(refused *issued) (*issued, error) {
	got, again := new(issued), false
	req, err := http.NewRequest(http.MethodGet, p.server, nil) //nolint:noctx // client-go would ignore it.
	if err != nil {
		return nil, err
	}
	server := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}
		if got.header = req.Header; refused != nil && reflect.DeepEqual(got.header, refused.header) {
			resp.StatusCode, again = http.StatusUnauthorized, true
		}
		return resp, nil
	})
	_, err = p.config.WrapTransport(server).RoundTrip(req) //nolint:bodyclose // It has none.
	if err == nil && again {
		return p.ask(nil)
	}
	if err == nil && p.config.HasCertCallback() {
		var pair *tls.Certificate
		if pair, err = p.config.TLS.GetCertHolder.GetCert(); pair != nil {
			err = got.setCertificate(pair)
		}
	}
	if err != nil {
		return nil, errors.New(WithoutPluginOutput(strings.TrimPrefix(err.Error(), "getting credentials: ")))
	}
	return got, nil
}

func (i *issued) setCertificate(pair *tls.Certificate) error {
	for _, der := range pair.Certificate {
		i.certificate += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	i.key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	return err
}

var errNoCredential = errors.New("its output is not an ExecCredential of the configured apiVersion")

// WithoutPluginOutput shortens a message of client-go that may quote what a plugin has
// printed, and so its token.
func WithoutPluginOutput(message string) string {
	if before, _, ok := strings.Cut(message, "decoding stdout: "); ok {
		return before + errNoCredential.Error()
	}
	return message
}
