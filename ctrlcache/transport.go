package ctrlcache

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
)

// upstream returns the configuration for the Healer. A manager always passes an HTTPClient. Only
// if that does what the configuration says may the Healer use connections of its own.
func (c *healedCache) upstream() (*rest.Config, error) {
	given := c.options.HTTPClient
	if given == nil {
		return rest.CopyConfig(c.config), nil
	}
	transport := cmp.Or(given.Transport, http.DefaultTransport)
	if usual, err := rest.TransportFor(c.config); err == nil && slices.Equal(describe(transport), describe(usual)) {
		return rest.CopyConfig(c.config), nil
	}
	server, _, err := rest.DefaultServerUrlFor(c.config)
	if err != nil {
		return nil, err
	}
	c.logger.Warn("the cache has its own HTTPClient, whose connections cannot be replaced",
		"hint", "leave it unset, and add wrappers with the Wrap of rest.Config")
	return &rest.Config{Host: server.String(), Transport: ownAgent{transport}}, nil
}

// ownAgent lets a transport set its User-Agent, which client-go's does only if there is none.
type ownAgent struct{ next http.RoundTripper }

func (a ownAgent) RoundTrip(r *http.Request) (*http.Response, error) {
	r = utilnet.CloneRequest(r)
	r.Header.Del("User-Agent")
	return a.next.RoundTrip(r)
}

// describe lists the wrappers of a transport, and what they and the transport do to a request.
// The result holds credentials.
func describe(transport http.RoundTripper) (facts []string) {
	add := func(format string, values ...any) { facts = append(facts, fmt.Sprintf(format, values...)) }
	for {
		add("%T", transport)
		switch v := reflect.Indirect(reflect.ValueOf(transport)); {
		case v.Kind() == reflect.Func:
			add("%p", transport)
		case v.Kind() != reflect.Struct:
		case strings.HasSuffix(v.Type().PkgPath(), "/auth/exec"):
			for _, field := range v.Fields() {
				if field.Kind() == reflect.Pointer {
					add("%x", field.Pointer()) // client-go has one value for each plugin.
				}
			}
			return facts // To ask for the certificate would run the plugin.
		case v.Type().PkgPath() == "k8s.io/client-go/transport":
			for _, field := range v.Fields() {
				if field.Kind() == reflect.String || field.Type() == reflect.TypeFor[clienttransport.ImpersonationConfig]() {
					add("%q", field)
				}
			}
		}
		wrapper, ok := transport.(utilnet.RoundTripperWrapper)
		if !ok {
			break
		}
		transport = wrapper.WrappedRoundTripper()
	}
	if base, ok := transport.(*http.Transport); ok {
		config := cmp.Or(base.TLSClientConfig, new(tls.Config))
		add("%p %p %q %t %d", base.DialContext, base.Proxy, config.ServerName, config.InsecureSkipVerify, len(config.Certificates))
		if config.GetClientCertificate != nil {
			if certificate, err := config.GetClientCertificate(new(tls.CertificateRequestInfo)); err == nil && certificate != nil {
				add("%s", certificate.Certificate)
			}
		}
	}
	return facts
}

// healedClient returns the client for the stock informers.
func (c *healedCache) healedClient() (*http.Client, error) {
	transport, err := rest.TransportFor(c.healer.Config())
	client := *cmp.Or(c.options.HTTPClient, &http.Client{Timeout: c.config.Timeout})
	client.Transport = transport
	return &client, err
}

// observer sees the server's answers to the Healer, which keeps a watch open through a 404.
type observer struct {
	cache *healedCache
	next  http.RoundTripper
}

func (o observer) WrappedRoundTripper() http.RoundTripper { return o.next }

func (o observer) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := o.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	// The server checks rights first, and they are often removed together with the CRD.
	refused := resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusForbidden
	if !refused && resp.StatusCode != http.StatusOK {
		return resp, nil
	}
	for _, i := range o.cache.all() {
		if g := i.state.Load().running; g != nil && !g.builtin && isPathOf(g.mapping.Resource, r.URL.Path) {
			g.doubt(&g.refused, refused)
		}
	}
	return resp, nil
}

func isPathOf(resource schema.GroupVersionResource, path string) bool {
	return strings.HasSuffix(path, "/"+resource.Resource) && strings.Contains(path, "/"+resource.GroupVersion().String()+"/")
}
