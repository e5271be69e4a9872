package ctrlcache

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

type ownWrapper struct{ http.RoundTripper }

// Each change gives a transport that matches its own configuration, and no other. None is used.
func TestTransportsAreToldApart(t *testing.T) {
	withCertificate := func() func(*rest.Config) {
		certificate, key, err := cert.GenerateSelfSignedCertKey("user", nil, nil)
		testkit.Must(t, err)
		return func(c *rest.Config) { c.CertData, c.KeyData = certificate, key }
	}
	withPlugin := func(command string) func(*rest.Config) {
		return func(c *rest.Config) {
			c.ExecProvider = &clientcmdapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: command, InteractiveMode: "Never"}
		}
	}
	changes := map[string]func(*rest.Config){
		"none":              func(*rest.Config) {},
		"token":             func(c *rest.Config) { c.BearerToken = "a" },
		"other token":       func(c *rest.Config) { c.BearerToken = "b" },
		"password":          func(c *rest.Config) { c.Username, c.Password = "a", "b" },
		"certificate":       withCertificate(),
		"other certificate": withCertificate(),
		"plugin":            withPlugin("a"),
		"other plugin":      withPlugin("b"),
		"impersonation":     func(c *rest.Config) { c.Impersonate.UserName = "a" },
		"with a group":      func(c *rest.Config) { c.Impersonate.UserName, c.Impersonate.Groups = "a", []string{"b"} },
		"user agent":        func(c *rest.Config) { c.UserAgent = "other" },
		"server name":       func(c *rest.Config) { c.ServerName = "other" },
		"wrapper": func(c *rest.Config) {
			c.Wrap(func(next http.RoundTripper) http.RoundTripper { return ownWrapper{next} })
		},
		"proxy": func(c *rest.Config) {
			c.Proxy = func(*http.Request) (*url.URL, error) { return nil, errors.ErrUnsupported }
		},
		"dialer": func(c *rest.Config) {
			c.Dial = func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
		},
	}
	described := func(name string) []string {
		cfg := &rest.Config{Host: "https://cluster.invalid", UserAgent: "operator", TLSClientConfig: rest.TLSClientConfig{ServerName: "cluster"}}
		changes[name](cfg)
		return describe(testkit.Value(rest.TransportFor(cfg)))
	}
	for a := range changes {
		for b := range changes {
			if same := slices.Equal(described(a), described(b)); same != (a == b) {
				t.Errorf("%q and %q are the same: %t", a, b, same)
			}
		}
	}
}
