package install

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/rig"
)

// A reader is a program that lists the workspace's ConfigMaps, and returns their names.
type reader func(*workspace) string

func byKubectl(d *workspace) string {
	return d.command(kubectl, append(d.flags, "get", "configmaps", "-o", "name")...).Output()
}

func byFollow(d *workspace) string {
	return d.command(binary, append(d.flags, "follow", "configmaps", "-o", "name", "--exit-on-sync")...).Output()
}

// The command behind the proxy has the same variables, so it must not be sent
// through HTTPS_PROXY.
func byProxy(d *workspace) string {
	return d.command(binary, append(d.flags, "proxy", "--", binary, "follow", "configmaps", "-o", "name", "--exit-on-sync")...).Output()
}

// Status 0 says that the drill was played and passed.
func byDrill(d *workspace) string {
	d.command(binary, append(d.flags, "drill", "--only", "clean-close", "--command-log", d.path("log"), "--", binary, "follow", "configmaps", "-o", "name")...).Output()
	for line := range strings.Lines(d.read("log")) {
		if strings.HasPrefix(line, "configmap/") {
			return line
		}
	}
	return ""
}

// takenBy gives each reader a workspace of its own, since a reader may change its files.
func takenBy(t *testing.T, readers map[string]reader, workspaces map[string]func(*workspace)) {
	t.Helper()
	for name, setUp := range workspaces {
		for program, read := range readers {
			t.Run(name+"/"+program, func(t *testing.T) {
				t.Parallel()
				d := newWorkspace(t)
				setUp(d)
				if got := read(d); got != first {
					t.Errorf("got %q, want %q", got, first)
				}
			})
		}
	}
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

// asPowerShell is what > writes in Windows PowerShell.
func asPowerShell(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + crlf(text))) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func rewritten(change func(string) string) func(*workspace) {
	return func(d *workspace) { d.write("kubeconfig", change(d.read("kubeconfig"))) }
}

func TestKubeconfigFiles(t *testing.T) {
	t.Parallel()
	asJSON := func(text string) string {
		converted, _ := yaml.ToJSON([]byte(text)) // The readers would refuse what failed.
		return string(converted)
	}
	takenBy(t, map[string]reader{"kubectl": byKubectl, "follow": byFollow}, map[string]func(*workspace){
		"CRLF":           rewritten(crlf),
		"BOM":            rewritten(func(text string) string { return "\ufeff" + crlf(text) }),
		"UTF-16":         rewritten(asPowerShell),
		"JSON":           rewritten(asJSON),
		"JSON in UTF-16": rewritten(func(text string) string { return asPowerShell(asJSON(text)) }),
		"in the home folder": func(d *workspace) {
			d.write(".kube/config", d.read("kubeconfig"))
			d.env = []string{"HOME=" + d.dir}
		},
		"the flag over the variable": func(d *workspace) {
			d.flags = []string{"--kubeconfig", d.path("kubeconfig")}
			d.setenv("KUBECONFIG", d.write("garbage", "]"))
		},
		"several, with paths relative to each": func(d *workspace) {
			d.write("a/ca.crt", string(plane.Config().CAData))
			d.write("b c/token", plane.Config().BearerToken+"\r\n")
			d.setenv("KUBECONFIG", strings.Join([]string{
				d.path("missing"),
				d.write("empty", ""),
				"",
				d.write("context", d.context()),
				d.write("a/cluster", entry("cluster", "server: "+plane.Config().Host, "certificate-authority: ca.crt")),
				d.write("b c/user", entry("user", "tokenFile: ./token")),
				d.write("overruled", "current-context: other\n"+entry("user", "token: wrong")),
			}, string(filepath.ListSeparator)))
		},
		"a token over a plugin that is not installed": func(d *workspace) {
			d.use(direct(), []string{"exec: {apiVersion: " + execVersion + ", interactiveMode: Never, command: ./missing}"})
			d.flags = []string{"--token", plane.Config().BearerToken}
		},
	})
}

// These reach the transports, of which drill has another than follow and proxy.
func TestKubeconfigConnections(t *testing.T) {
	t.Parallel()
	takenBy(t, map[string]reader{"kubectl": byKubectl, "follow": byFollow, "proxy": byProxy, "drill": byDrill}, map[string]func(*workspace){
		"client certificate": func(d *workspace) {
			certificate, key := issuer.issue(d, "someone", "system:masters")
			d.write("me.crt", crlf(string(certificate)))
			d.write("me.key", crlf(string(key)))
			d.use(direct(), []string{"client-certificate: me.crt", "client-key: me.key"})
		},
		"impersonation": func(d *workspace) {
			user := plane.User(d)
			user.Grant(d, "", schema.GroupResource{Resource: "users"}, "impersonate")
			user.Grant(d, "", schema.GroupResource{Resource: "groups"}, "impersonate")
			d.use(direct(), []string{"token: " + user.Token(d), "as: someone", `as-groups: ["system:masters"]`})
		},
		"oidc":                    useOIDC,
		"plugin with token":       func(d *workspace) { d.usePlugin(); d.answer(adminToken(d), never); d.Cleanup(d.checkClusterInfo) },
		"plugin with certificate": func(d *workspace) { d.usePlugin(); d.answer(adminCertificate(d), never) },
		"http proxy":              func(d *workspace) { d.useTunnel("http") },
		"https proxy":             func(d *workspace) { d.useTunnel("https") },
		"socks5 proxy":            func(d *workspace) { d.useTunnel("socks5") },
		"HTTPS_PROXY": func(d *workspace) {
			d.use(notLoopback(), admin())
			d.setenv("HTTPS_PROXY", d.tunnel("http", true).url)
		},
		"NO_PROXY and tls-server-name": func(d *workspace) {
			d.use(notLoopback(), admin())
			d.setenv("HTTPS_PROXY", d.tunnel("http", false).url)
			d.setenv("NO_PROXY", "example.com,0.0.0.0/8")
		},
		"path prefix": useGateway,
	})
}

// notLoopback reaches the same server at an address that is not in its certificate,
// and that Go does not exempt from HTTPS_PROXY.
func notLoopback() []string {
	cluster := direct()
	cluster[0] = strings.Replace(cluster[0], "127.0.0.1", "0.0.0.0", 1)
	return append(cluster, "tls-server-name: localhost")
}

// tunnel fails the test in the end unless it was used, or was not.
func (d *workspace) tunnel(scheme string, used bool) *tunnel {
	u := newTunnel(d.T, scheme)
	d.Cleanup(func() {
		if n := u.opened.Load(); n > 0 != used {
			d.Errorf("%d connections went through the proxy", n)
		}
	})
	return u
}

func (d *workspace) useTunnel(scheme string) *tunnel {
	u := d.tunnel(scheme, true)
	trusted := data("certificate-authority", slices.Concat(plane.Config().CAData, issuer.pem))
	d.use([]string{"server: " + plane.Config().Host, trusted, "proxy-url: " + u.url}, admin())
	return u
}

func useGateway(d *workspace) {
	const prefix = "/k8s/clusters/c-1"
	server, err := url.Parse(plane.Config().Host)
	rig.Must(d, err)
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, FlushInterval: -1}
	forward.ErrorLog = log.New(io.Discard, "", 0) // Every watch ends with its client leaving.
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(plane.Config()))
	rig.Must(d, err)
	gateway := httptest.NewTLSServer(http.StripPrefix(prefix, forward))
	d.Cleanup(gateway.Close)
	trusted := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})
	d.use([]string{"server: " + gateway.URL + prefix + "/", data("certificate-authority", trusted)}, admin())
}

// useOIDC starts with a token that has expired. The new one is a service
// account's, which is a JWT as well.
func useOIDC(d *workspace) {
	user := plane.User(d)
	user.Grant(d, d.namespace, schema.GroupResource{Resource: "configmaps"}, "list", "watch")
	renewed := user.Token(d)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := map[string]string{"token_endpoint": "http://" + r.Host + "/token"}
		if r.FormValue("refresh_token") == "again" {
			answer = map[string]string{"access_token": "unused", "id_token": renewed}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	}))
	d.Cleanup(provider.Close)
	expired := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":1}`)) + ".e30"
	d.use(direct(), []string{fmt.Sprintf(
		"auth-provider: {name: oidc, config: {idp-issuer-url: %q, client-id: me, id-token: %s, refresh-token: again}}", provider.URL, expired)})
	d.Cleanup(func() {
		if !strings.Contains(d.read("kubeconfig"), renewed) {
			d.Error("the new token is not in the kubeconfig")
		}
	})
}

// kubectl takes neither of these.
func TestTokenFileFromWindows(t *testing.T) {
	t.Parallel()
	withToken := func(encode func(string) string) func(*workspace) {
		return func(d *workspace) {
			d.write("token", encode(plane.Config().BearerToken+"\n"))
			d.use(direct(), []string{"tokenFile: token"})
		}
	}
	takenBy(t, map[string]reader{"follow": byFollow, "proxy": byProxy}, map[string]func(*workspace){
		"BOM":    withToken(func(text string) string { return "\ufeff" + text }),
		"UTF-16": withToken(asPowerShell),
	})
}

func TestTunnelThatDiesIsReplaced(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http", "https", "socks5"} {
		for name, words := range map[string][]string{
			"follow": {"follow", "configmaps", "-o", "name", "--max-silence", "4s"},
			"proxy":  {"proxy", "--max-silence", "4s", "--", kubectl, "get", "configmaps", "-o", "name", "--watch"},
		} {
			t.Run(scheme+"/"+name, func(t *testing.T) {
				t.Parallel()
				d := newWorkspace(t)
				u := d.useTunnel(scheme)
				p := d.command(binary, words...).Start()
				d.sees(p)
				u.cut()
				d.sees(p)
				u.silence()
				d.sees(p)
				if want := first + "configmap/change-1\nconfigmap/change-2\nconfigmap/change-3\n"; p.Stdout.String() != want {
					t.Errorf("got %q, want %q", p.Stdout, want)
				}
			})
		}
	}
}

func TestDrillReplacesATunnelThatWasCut(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	u := d.useTunnel("socks5")
	p := d.command(binary, "drill", "--only", "clean-close", "--", binary, "follow", "configmaps", "-o", "name").Start()
	p.Await(p.Stderr, first)
	u.cut()
	p.Exits(0)
	if n := u.opened.Load(); n < 2 {
		t.Errorf("the drill made %d connections, and needs a second", n)
	}
}

func TestProxyThatRefusesIsNamedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	d.use(append(direct(), "proxy-url: "+strings.Replace(d.tunnel("http", false).url, tunnelPassword, "hunter3", 1)), admin())
	d.command(kubectl, "get", "--raw", "/version").Start().Exits(1)
	p := d.follow(binary, "-v")
	p.Await(p.Stderr, "Proxy Authentication Required")
	if strings.Contains(p.Stderr.String(), "hunter") {
		t.Error("the log has the password")
	}
}

// Programs store their settings under these names: k9s its read-only switch.
func TestProgramBehindTheProxySeesTheUsersNames(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	other := d.write("other", strings.ReplaceAll(d.read("kubeconfig"), " here", " there"))
	d.setenv("KUBECONFIG", d.path("kubeconfig")+string(filepath.ListSeparator)+other)
	view := []string{"--", kubectl, "config", "view", "-o", "jsonpath={.contexts[*].name} {.clusters[*].name} {.users[*].name};"}
	for flags, want := range map[string]string{
		"":                                "here here here;",
		"--context there":                 "there there there;",
		"--cluster there":                 "here there here;",
		"--user there":                    "here here there;",
		"--server " + plane.Config().Host: "here here here;",
	} {
		if got := d.command(binary, slices.Concat([]string{"proxy"}, strings.Fields(flags), view)...).Output(); got != want {
			t.Errorf("with %q: got %q, want %q", flags, got, want)
		}
	}
	p := d.command(binary, append([]string{"drill", "--context", "there"}, view...)...).Start()
	p.Await(p.Stderr, "there there there;")
	p = d.command(binary, "proxy", "--", kubectl, "--context", "there", "get", "configmaps").Start().Exits(1)
	p.Await(p.Stderr, "context.*there")
}
