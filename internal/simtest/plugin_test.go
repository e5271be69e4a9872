package simtest_test

import (
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadywatch/steadywatch"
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

// hangingPlugins stand for the oidc provider, since a process that hangs would stop the clock.
var (
	hangingPlugins         sync.Map
	registerHangingPlugins = sync.OnceValue(func() error {
		return rest.RegisterAuthProviderPlugin("oidc", func(_ string, config map[string]string, _ rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
			plugin, _ := hangingPlugins.Load(config["id"])
			return plugin.(hangingPlugin), nil
		})
	})
)

func useHangingPlugin(c *cluster) hangingPlugin {
	plugin := hangingPlugin{freed: make(chan struct{}), calls: new(atomic.Int32)}
	id := rand.Text()
	hangingPlugins.Store(id, plugin)
	c.config.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{"id": id}}
	holds(c.t, registerHangingPlugins())
	return plugin
}

// The program's own client waits for the plugin before its request reaches the Healer.
func TestAHangingPluginFailsAHealersLivez(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		plugin := useHangingPlugin(c)
		h := heal(c, "application/json", steadywatch.HealOptions{})
		testkit.Equal(t, h.livez(), http.StatusOK, "/livez at first")
		pass(12 * maxSilence)
		testkit.Equal(t, h.livez(), http.StatusServiceUnavailable, "/livez")
		close(plugin.freed)
		pass(time.Second)
		testkit.Equal(t, h.livez(), http.StatusOK, "/livez at the end")
	})
}

func TestAHangingPluginIsNamedAndCollectsNoGoroutines(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		plugin := useHangingPlugin(c)
		c.put("shop/a")
		f := start(c, podOptions{}, nil)
		pass(10 * maxSilence)
		testkit.Equal(t, f.probe("/livez"), http.StatusOK, "/livez while the plugin may only be slow")
		pass(time.Hour)
		testkit.Equal(t, f.probe("/livez"), http.StatusServiceUnavailable, "/livez")
		testkit.Mentions(t, f.status().Err, "credential plugin")
		testkit.Equal(t, plugin.calls.Load(), 1, "requests in the plugin")

		close(plugin.freed)
		f.awaitSync(maxSilence)
		f.expect("ADDED shop/a initial")
		testkit.Equal(t, f.probe("/livez"), http.StatusOK, "/livez at the end")
	})
}
