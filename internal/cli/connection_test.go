package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
)

// Loading makes no request, so these addresses are never dialled.
const kubeconfig = `
current-context: one
contexts:
- {name: one, context: {cluster: one, user: token, namespace: shop}}
- {name: two, context: {cluster: two, user: token}}
- {name: lost, context: {cluster: gone, user: token}}
- {name: no-user, context: {cluster: one, user: gone}}
- {name: plugin, context: {cluster: one, user: plugin}}
- {name: proxied, context: {cluster: proxied, user: token}}
clusters:
- {name: proxied, cluster: {server: "https://one.invalid", proxy-url: "http://me:hunter2%@proxy.invalid"}}
- {name: one, cluster: {server: "https://one.invalid"}}
- {name: two, cluster: {server: "https://two.invalid"}}
users:
- {name: token, user: {token: hunter2}}
- name: plugin
  user:
    exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: ./no-plugin, installHint: ask for it}
`

func loadConnection(t *testing.T, env, args string) (*rest.Config, string, error) {
	t.Helper()
	return newConnection(t, env, args).load()
}

func newConnection(t *testing.T, env, args string) *connection {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	for name, content := range map[string]string{
		"config":      kubeconfig,
		"no-current":  strings.Replace(kubeconfig, "current-context: one", "", 1),
		"bad-current": strings.Replace(kubeconfig, "current-context: one", "current-context: old", 1),
		"twice":       kubeconfig + "- {name: token, user: {}}",
		"current":     "current-context: two",
		"garbage":     "]not what was meant",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBECONFIG", strings.ReplaceAll(env, ":", string(filepath.ListSeparator)))

	c, flags := new(connection), pflag.NewFlagSet("", pflag.ContinueOnError)
	c.addFlags(flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestKubeconfigRules(t *testing.T) {
	for _, tc := range []struct{ env, args, host, namespace string }{
		{"config", "", "https://one.invalid", "shop"},
		{"config", "--request-timeout 1s", "https://one.invalid", "shop"},
		{"config", "--context two", "https://two.invalid", "default"},
		{"config", "--context no-user --token mine", "https://one.invalid", "default"},
		{"config", "--context plugin --token mine", "https://one.invalid", "default"},
		{"config", "--cluster two", "https://two.invalid", "shop"},
		{"missing:current:config", "", "https://two.invalid", "default"},
		{"garbage", "--kubeconfig config", "https://one.invalid", "shop"},
		{"missing", "--server https://three.invalid", "https://three.invalid", "default"},
	} {
		t.Run(tc.env+" "+tc.args, func(t *testing.T) {
			cfg, namespace, err := loadConnection(t, tc.env, tc.args)
			if err != nil {
				t.Fatal(err)
			}
			if cfg.Host != tc.host || namespace != tc.namespace || cfg.Timeout != 0 {
				t.Errorf("got %s, namespace %s, timeout %v; want %s, %s and none", cfg.Host, namespace, cfg.Timeout, tc.host, tc.namespace)
			}
		})
	}
}

func TestKubeconfigMistakes(t *testing.T) {
	for _, tc := range []struct{ env, args, want string }{
		{"missing", "", "no kubeconfig: found no cluster in missing"},
		{"missing", "--token hunter2 --request-timeout 5s", "no kubeconfig"},
		{"missing", "--insecure-skip-tls-verify", "no kubeconfig"},
		{"config", "--kubeconfig missing", "missing: no such file"},
		{"garbage", "", `error loading config file "garbage"`},
		{"twice", "", `duplicate name "token"`},
		{"twice:config", "--server https://three.invalid", `duplicate name "token"`},
		{"no-current", "", "has no current context"},
		{"bad-current", "", `has no context "old"`},
		{"config", "--context nope", `context "nope"`},
		{"config", "--user nope", `"nope" does not exist`},
		{"config", "--context lost", `no server for cluster "gone" of context "lost"`},
		{"config", "--context no-user", `no user "gone", which context "no-user" names`},
		{"config", "--context plugin", "no-plugin: no such file or directory; ask for it"},
		{"config", "--server ftp://me:hunter2@one.invalid", "not an https or http address"},
		{"config", "--server https://me:hunter2%@one.invalid", "neither a URL nor a host:port pair"},
		{"config", "--proxy-url me:hunter2@proxy.invalid", `proxy-url of cluster "one" is not`},
		{"config", "--context proxied", `proxy-url of cluster "proxied" is not`},
		{"config", "--certificate-authority missing", "unable to read certificate-authority"},
		{"config", "--certificate-authority garbage", "certificate authority garbage"},
		{"config", "--client-certificate garbage --client-key garbage", "client certificate garbage with key garbage"},
		{"config", "--request-timeout soon", "--request-timeout"},
	} {
		t.Run(tc.env+" "+tc.args, func(t *testing.T) {
			_, _, err := loadConnection(t, tc.env, tc.args)
			if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v, want %q and no credential", err, tc.want)
			}
		})
	}
}

// A program may have a default of its own for a context that has none.
func TestAContextWithoutANamespaceGetsNone(t *testing.T) {
	for _, tc := range []struct{ args, flag, want string }{
		{"--context two", "", ""},
		{"--context two", "other", "other"},
		{"--context one", "", "shop"},
		{"--context one", "default", "default"},
	} {
		c := newConnection(t, "config", tc.args)
		_, namespace, err := c.load()
		if got := c.context(cmp.Or(tc.flag, namespace)).Namespace; err != nil || got != tc.want {
			t.Errorf("%s -n %q: got %q, %v; want %q", tc.args, tc.flag, got, err, tc.want)
		}
	}
}
