package simtest_test

import (
	"crypto/rand"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// hangingPlugin lets no request pass until it is freed, whatever their contexts say.
type hangingPlugin struct {
	freed chan struct{}
	calls *atomic.Int32
	next  http.RoundTripper
}

func (hangingPlugin) Login() error { return nil }

func (p hangingPlugin) WrapTransport(next http.RoundTripper) http.RoundTripper {
	p.next = next
	return p
}

func (p hangingPlugin) RoundTrip(req *http.Request) (*http.Response, error) {
	p.calls.Add(1)
	<-p.freed
	return p.next.RoundTrip(req)
}

func TestAHangingPluginIsNamedAndCollectsNoGoroutines(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		plugin := hangingPlugin{freed: make(chan struct{}), calls: new(atomic.Int32)}
		c.config.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: rand.Text()}
		holds(t, rest.RegisterAuthProviderPlugin(c.config.AuthProvider.Name,
			func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
				return plugin, nil
			}))
		c.put("shop/a")
		f := start(c, podOptions{}, nil)
		pass(time.Hour)
		testkit.Mentions(t, f.status().Err, "credential plugin")
		testkit.Equal(t, plugin.calls.Load(), 1, "requests in the plugin")

		close(plugin.freed)
		f.awaitSync(maxSilence)
		f.expect("ADDED shop/a initial")
	})
}
