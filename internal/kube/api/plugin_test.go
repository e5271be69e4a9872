package api_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

const execVersion = "client.authentication.k8s.io/v1"

// A script is an exec plugin that counts its runs, and whose text can be changed.
type script struct {
	t      *testing.T
	dir    string
	config *clientcmdapi.ExecConfig
}

// hang lasts until the test removes the file, or its folder.
const hang = `while [ -e "$0/hang" ]; do sleep 0.05; done; `

func printStatus(format string, args ...any) string {
	return fmt.Sprintf(`printf %%s '{"apiVersion":%q,"kind":"ExecCredential","status":{%s}}'`, execVersion, fmt.Sprintf(format, args...))
}

func printToken(token string) string { return printStatus(`"token":%q`, token) }

func newScript(t *testing.T, text string) *script {
	t.Helper()
	s := &script{t: t, dir: t.TempDir()}
	s.config = &clientcmdapi.ExecConfig{
		APIVersion: execVersion, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "sh", Args: []string{"-c", `text=$(cat "$0/text"); echo >>"$0/runs"; eval "$text"`, s.dir},
	}
	writeFile(t, s.dir+"/hang", nil)
	s.does(text)
	return s
}

func (s *script) does(text string) { writeFile(s.t, s.dir+"/text", []byte(text)) }

func (s *script) runs() int {
	content, _ := os.ReadFile(s.dir + "/runs") // It is not there before the first run.
	return len(content)
}

func (s *script) free() { testkit.Must(s.t, os.Remove(s.dir+"/hang")) }

// login is for a server that accepts the token "good".
func (s *script) login(maxSilence time.Duration) *api.Login {
	return api.NewLogin(&rest.Config{Host: "http://server.invalid", ExecProvider: s.config, Transport: &loginServer{accepted: "Bearer good"}}, nil, maxSilence)
}

// eventually is for tests with a process that hangs, which stops the clock of a bubble.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never true: %s", what)
		}
	}
}

func TestASlowPluginRunsOnceAndItsResultIsUsed(t *testing.T) {
	t.Parallel()
	plugin := newScript(t, hang+printToken("good"))
	login := plugin.login(time.Minute)
	clients := []*api.Client{connect(t, login), connect(t, login)}
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() { _ = attempt(clients[i%2], time.Millisecond) })
	}
	wg.Wait()
	failure := attempt(clients[0], time.Millisecond)
	testkit.Mentions(t, failure, "stalled", "credential plugin")
	testkit.Must(t, login.Problem())

	plugin.free()
	awaitChange(t, clients[0].CredentialsChanged(failure))
	for _, client := range clients {
		client.Redial(0)
		succeeds(t, client)
	}
	testkit.Equal(t, plugin.runs(), 1, "runs")
}

func TestAPluginThatHangsIsRunAgain(t *testing.T) {
	t.Parallel()
	plugin := newScript(t, `if mkdir "$0/first" 2>/dev/null; then `+hang+"fi; "+printToken("good"))
	login := plugin.login(time.Minute)
	login.SetHangsAfter(400 * time.Millisecond)
	client := connect(t, login)
	failure := attempt(client, time.Millisecond)
	awaitChange(t, client.CredentialsChanged(failure))
	testkit.Equal(t, plugin.runs() > 1, true, "it has run again")
	succeeds(t, client)
	testkit.Must(t, login.Problem())
}

func TestAPluginThatAlwaysHangsNeedsARestart(t *testing.T) {
	t.Parallel()
	for shared, runs := range map[bool]int{false: 3, true: 1} {
		plugin := newScript(t, hang+printToken("good"))
		login := plugin.login(time.Minute)
		login.SetHangsAfter(80 * time.Millisecond)
		client := connect(t, login)
		if shared {
			login.SharePlugin() // Then the run that hangs may be another client's.
		} else {
			_ = attempt(client, time.Millisecond)
		}
		eventually(t, "a restart is needed", func() bool { return login.Problem() != nil && plugin.runs() >= runs })
		testkit.Mentions(t, login.Problem(), "credential plugin", "restart")

		plugin.free()
		succeeds(t, client)
		testkit.Must(t, login.Problem())
		testkit.Equal(t, plugin.runs(), runs, "runs")
	}
}

func TestAPluginRunsAgainWithBackoff(t *testing.T) {
	for name, tc := range map[string]struct{ text, cause string }{
		"it fails":                 {"exit 7", "exit code 7"},
		"its token is refused":     {printToken("hunter2"), "unauthorized"},
		"each new one is refused":  {printToken("hunter'$$'"), "unauthorized"},
		"its output is not usable": {strings.Replace(printToken("hunter2"), execVersion, "other/", 1), "not an ExecCredential"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			plugin := newScript(t, tc.text)
			synctest.Test(t, func(t *testing.T) {
				client := connect(t, plugin.login(30*time.Second))
				changes := map[<-chan struct{}]bool{}
				for range 3000 { // in 5 minutes
					changes[client.CredentialsChanged(fails(t, client, tc.cause))] = true
					time.Sleep(100 * time.Millisecond)
				}
				if runs := plugin.runs(); runs < 10 || runs > 27 || len(changes) > 2 {
					t.Errorf("%d runs, and the streams would have been woken %d times", runs, len(changes)-1)
				}
				plugin.does(printToken("good"))
				time.Sleep(30 * time.Second)
				succeeds(t, client)
			})
		})
	}
}

func TestAPluginsPresentFailureIsReported(t *testing.T) {
	t.Parallel()
	plugin := newScript(t, printToken("hunter2"))
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, plugin.login(30*time.Second))
		_ = fails(t, client, "unauthorized")
		plugin.does("exit 7")
		_ = fails(t, client)
		time.Sleep(30 * time.Second)
		_ = fails(t, client, "exit code 7")
		plugin.does("exit 8")
		time.Sleep(30 * time.Second)
		failure := fails(t, client, "exit code 8")

		plugin.does(printToken("good"))
		awaitChange(t, client.CredentialsChanged(failure))
		succeeds(t, client)
	})
}

func TestAPluginsMessageIsInTheError(t *testing.T) {
	t.Parallel()
	plugin := newScript(t, `echo "the session hunter2hunter2hunter2 has expired" >&2; exit 1`)
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, plugin.login(30*time.Second))
		_ = fails(t, client, "exit code 1")
		time.Sleep(2 * time.Second)
		_ = fails(t, client, "exit code 1", "the session ... has expired")
	})
}

// It is not parallel, since klog is for the whole process.
func TestAPluginsOutputIsNotLogged(t *testing.T) {
	var logged strings.Builder
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(&logged, nil)))
	defer klog.ClearLogger()
	plugin := newScript(t, printToken("old"))
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, plugin.login(30*time.Second))
		_ = fails(t, client, "unauthorized")
		plugin.does(strings.Replace(printToken("hunter2"), execVersion, "other/", 1))
		_ = fails(t, client, "not an ExecCredential")
	})
	testkit.Equal(t, logged.String(), "", "client-go's log")
}

func TestAPluginIsRunAlikeAfterARefusal(t *testing.T) {
	t.Parallel()
	const record = `echo "$TEAM $KUBERNETES_EXEC_INFO" | tr -d '\n' >"$0/info"; `
	serverPair, clientPair := newKeyPair(t), newKeyPair(t)
	server := &loginServer{pair: serverPair, accepted: clientPair.identity()}
	plugin := newScript(t, record+printToken("old"))
	plugin.config.Env = []clientcmdapi.ExecEnvVar{{Name: "TEAM", Value: "shop"}}
	plugin.config.ProvideClusterInfo, plugin.config.Config = true, &runtime.Unknown{Raw: []byte(`{"audience":"a"}`)}
	config := &rest.Config{Host: server.listen(t).URL, ExecProvider: plugin.config, TLSClientConfig: rest.TLSClientConfig{CAData: serverPair.cert}}
	client := connect(t, api.NewLogin(config, nil, time.Minute))
	info := func() string { return string(testkit.Value(os.ReadFile(plugin.dir + "/info"))) }
	_ = fails(t, client, "unauthorized")
	first := info()

	plugin.does(record + printStatus(`"clientCertificateData":%q,"clientKeyData":%q`, clientPair.cert, clientPair.key))
	succeeds(t, client)
	testkit.Equal(t, info(), first, "what the plugin is told")
}

func TestAPluginsLaterTokenIsKeptUntilItExpires(t *testing.T) {
	t.Parallel()
	plugin := newScript(t, printToken("old"))
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, plugin.login(30*time.Second))
		_ = fails(t, client, "unauthorized")
		plugin.does(printStatus(`"token":"good","expirationTimestamp":%q`, time.Now().Add(time.Hour).Format(time.RFC3339)))
		for _, runs := range []int{2, 2, 3} {
			succeeds(t, client)
			testkit.Equal(t, plugin.runs(), runs, "runs")
			time.Sleep(40 * time.Minute)
		}
	})
}

// tokenProvider sends the id-token that it was made with, or else the request's path.
type tokenProvider struct {
	token string
	next  http.RoundTripper
}

func (tokenProvider) Login() error { return nil }

func (p tokenProvider) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return tokenProvider{p.token, next}
}

func (p tokenProvider) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer "+cmp.Or(p.token, req.URL.Path))
	return p.next.RoundTrip(req)
}

// Like the real one, this provider is made once for each address.
var registerOIDC = sync.OnceValue(func() error {
	made := map[string]rest.AuthProvider{}
	return rest.RegisterAuthProviderPlugin("oidc", func(address string, config map[string]string, _ rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		if made[address] == nil {
			made[address] = tokenProvider{token: config["id-token"]}
		}
		return made[address], nil
	})
})

func TestAnAuthProvidersNewTokenIsUsed(t *testing.T) {
	testkit.Must(t, registerOIDC())
	synctest.Test(t, func(t *testing.T) {
		token := "hunter2"
		load := func() (*rest.Config, error) {
			return &rest.Config{
				Host: "http://server.invalid", Transport: &loginServer{accepted: "Bearer good"},
				AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{"id-token": token}},
			}, nil
		}
		client := connect(t, api.NewLogin(testkit.Value(load()), load, time.Minute))
		failure := fails(t, client, "unauthorized")
		token = "good"
		time.Sleep(time.Second)
		awaitChange(t, client.CredentialsChanged(failure))
		succeeds(t, client)
	})
}

func TestACustomAuthProviderSeesEachRequest(t *testing.T) {
	name := rand.Text()
	testkit.Must(t, rest.RegisterAuthProviderPlugin(name, func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return tokenProvider{}, nil
	}))
	config := &rest.Config{
		Host: "http://server.invalid", Transport: &loginServer{accepted: "Bearer /api"}, AuthProvider: &clientcmdapi.AuthProviderConfig{Name: name},
	}
	succeeds(t, connect(t, api.NewLogin(config, nil, time.Minute)))
}
