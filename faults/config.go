package faults

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// Config returns a new config that points at the proxy. It keeps the upstream's
// rate limits, content type and user agent. With [Options.ForwardAuthorization]
// it has the upstream's BearerToken and BearerTokenFile, which a test may replace.
func (p *Proxy) Config() *rest.Config { return rest.CopyConfig(p.client) }

// Kubeconfig returns a kubeconfig that points at the proxy, token included.
func (p *Proxy) Kubeconfig() ([]byte, error) {
	if p.options.InMemory {
		return nil, errors.New("a kubeconfig cannot reach a fault proxy that is in memory; use Config")
	}
	return localtls.Kubeconfig(p.client, localtls.Context{Namespace: p.options.Namespace})
}

// WriteKubeconfig writes [Proxy.Kubeconfig] to a file that only its owner can read.
func (p *Proxy) WriteKubeconfig(path string) error {
	data, err := p.Kubeconfig()
	if err != nil {
		return err
	}
	return localtls.WriteSecret(path, data)
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func (p *Proxy) clientConfig(upstream *rest.Config, creds *localtls.Credentials, dial dialFunc) *rest.Config {
	local := creds.Config(p.listener.Addr().String())
	cfg := rest.AnonymousClientConfig(upstream)
	cfg.Host, cfg.TLSClientConfig, cfg.BearerToken = local.Host, local.TLSClientConfig, local.BearerToken
	if p.options.ForwardAuthorization {
		cfg.BearerToken, cfg.BearerTokenFile = upstream.BearerToken, upstream.BearerTokenFile
	}
	if p.options.InMemory {
		cfg.ServerName = "localhost"
	}
	cfg.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // whatever HTTPS_PROXY says
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if p.refuses() {
			return nil, &net.OpError{Op: "dial", Net: network, Addr: p.listener.Addr(), Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		}
		return dial(ctx, network, address)
	}
	return cfg
}
