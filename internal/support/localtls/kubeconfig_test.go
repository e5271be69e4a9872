package localtls

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

const usersOwn = `
current-context: work
extensions: [{name: tool, extension: {theme: dark}}]
contexts:
- name: work
  context:
    cluster: prod
    user: me
    extensions:
    - {name: headlamp_info, extension: {customName: monkey}}
    - {name: login, extension: {nested: {apiKey: s3cret}}}
    - {name: dashboard, extension: {url: "https://me:s3cret@example.com"}}
- {name: other, context: {cluster: test, user: me}}
clusters:
- name: prod
  cluster:
    server: https://prod.example.com
    extensions:
    - {name: cluster_info, extension: {provider: minikube}}
    - {name: client.authentication.k8s.io/exec, extension: {audience: s3cret}}
users: [{name: me, user: {token: s3cret, extensions: [{name: x, extension: {y: s3cret}}]}}]
`

func TestKubeconfigKeepsNamesAndExtensionsButNoCredentials(t *testing.T) {
	source := testkit.Value(clientcmd.Load([]byte(usersOwn)))
	text := testkit.Value(Kubeconfig(testkit.Value(New()).Config("127.0.0.1:1"), Context{Name: "work", Cluster: "prod", User: "me", Source: *source}))
	got := testkit.Value(clientcmd.Load(text))
	if c := got.Contexts["work"]; got.CurrentContext != "work" || len(got.Contexts) != 1 || c.Cluster != "prod" || c.AuthInfo != "me" {
		t.Fatalf("got %s", text)
	}
	kept := slices.Concat(
		slices.Collect(maps.Keys(got.Extensions)), slices.Collect(maps.Keys(got.Contexts["work"].Extensions)),
		slices.Collect(maps.Keys(got.Clusters["prod"].Extensions)),
	)
	if !slices.Equal(kept, []string{"tool", "headlamp_info", "cluster_info"}) || !strings.Contains(string(text), "monkey") || strings.Contains(string(text), "s3cret") {
		t.Errorf("got %s", text)
	}
}

func TestKubeconfigKeepsOddNames(t *testing.T) {
	config := testkit.Value(New()).Config("127.0.0.1:1")
	for _, name := range []string{"arn:aws:eks:eu:1:cluster/x", `a "b" <c> \\u00fc #`, "ü日本😀", "true", "a\x1b\x7f\u0085\u009b\u2028\ufeff\uffff"} {
		got, err := clientcmd.Load(testkit.Value(Kubeconfig(config, Context{Name: name, Cluster: name, User: name})))
		if err != nil || got.CurrentContext != name || got.Clusters[name] == nil || got.AuthInfos[name] == nil {
			t.Errorf("%q is lost: %v", name, err)
		}
	}
}

func TestOnlyAProxysKubeconfigIsOverwritten(t *testing.T) {
	own := string(testkit.Value(Kubeconfig(testkit.Value(New()).Config("127.0.0.1:1"), Context{Cluster: "prod"})))
	for text, want := range map[string]bool{
		own: false, "": false, "{damaged": false,
		usersOwn: true, strings.ReplaceAll(usersOwn, "prod", defaultName): true, "users: [{name: me, user: {token: x}}]": true,
		strings.Replace(own, `"clusters": [`, `"clusters": [{"name": "added", "cluster": {"server": "https://example.com"}},`, 1): true,
	} {
		path := filepath.Join(t.TempDir(), kubeconfigFile)
		if testkit.Must(t, WriteSecret(path, []byte(text))); isForeignKubeconfig(path) != want {
			t.Errorf("foreign is not %v for %s", want, text)
		}
	}
}
