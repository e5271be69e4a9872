package api

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/term"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"
)

// provider is client-go's side of a plugin. It keeps a result until that expires, and runs
// the plugin under a lock and without a context. See
// https://github.com/kubernetes/client-go/blob/v0.34.0/plugin/pkg/client/auth/exec/exec.go#L381
type provider struct {
	server string
	config *transport.Config
}

// issued is what a plugin gave.
type issued struct {
	header           http.Header
	certificate, key string
}

// newProvider returns the provider that all equal configurations in the process share, or
// else a separate one. client-go never frees either.
func newProvider(from *rest.Config, separate bool) (*provider, error) {
	server, err := ServerURL(from)
	if err != nil {
		return nil, err
	}
	config := *from
	config.WrapTransport = nil
	if separate && config.ExecProvider != nil {
		exec := *config.ExecProvider
		exec.Env = append(slices.Clip(exec.Env), clientcmdapi.ExecEnvVar{Name: "STEADYWATCH_PLUGIN_RUN", Value: rand.Text()})
		config.ExecProvider = &exec
	} else if separate {
		config.Host += "#" + rand.Text()
	}
	tc, err := config.TransportConfig()
	return &provider{serverName(server), tc}, err
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// ask returns the plugin's credentials. If they are the refused ones, it runs the plugin again.
//
// client-go offers a plugin only as a transport. So ask gives that a request which goes
// nowhere, and reads the header that it has added.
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
		err = got.setCertificate(p.config.TLS.GetCertHolder.GetCert)
	}
	if err != nil {
		return nil, errors.New(WithoutPluginOutput(strings.TrimPrefix(err.Error(), "getting credentials: ")))
	}
	return got, nil
}

func (i *issued) setCertificate(get func() (*tls.Certificate, error)) error {
	pair, err := get()
	if pair == nil {
		return err
	}
	for _, der := range pair.Certificate {
		i.certificate += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	i.key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	return err
}

// WithoutPluginOutput shortens a message of client-go that may quote what a plugin has
// printed, and so its token.
func WithoutPluginOutput(message string) string {
	if before, _, ok := strings.Cut(message, "decoding stdout: "); ok {
		return before + "its output is not an ExecCredential of the configured apiVersion"
	}
	return message
}

// mayPrompt reports whether a plugin may be waiting for a person at the terminal.
func mayPrompt(exec *clientcmdapi.ExecConfig) bool {
	return exec.InteractiveMode != clientcmdapi.NeverExecInteractiveMode && !exec.StdinUnavailable && term.IsTerminal(int(os.Stdin.Fd()))
}
