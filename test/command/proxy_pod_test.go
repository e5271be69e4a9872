package command_test

import (
	"encoding/base64"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A pod is the volumes of an injected Pod, as plain directories.
type pod struct {
	t                  *testing.T
	account, copy, dir string
}

func newPod(t *testing.T, token string) *pod {
	t.Helper()
	p := &pod{t, t.TempDir(), t.TempDir(), t.TempDir()}
	p.project("token", token)
	p.project("ca.crt", string(cluster.Config().CAData))
	p.project("namespace", "shop")
	return p
}

func (p *pod) project(name, content string) {
	p.t.Helper()
	rig.Must(p.t, os.WriteFile(filepath.Join(p.account, "..next"), []byte(content), 0o600))
	rig.Must(p.t, os.Rename(filepath.Join(p.account, "..next"), filepath.Join(p.account, name)))
}

// start has the administrator's KUBECONFIG in its variables, and must not use that.
func (p *pod) start(server string, flags ...string) *rig.Process {
	p.t.Helper()
	host, port, _ := net.SplitHostPort(strings.TrimPrefix(server, "https://"))
	return proxy(p.t, append([]string{"-v", "--dir", p.dir, "--in-cluster", p.copy, "--service-account-dir", p.account}, flags...)...).
		Env("KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port, "KUBECONFIG="+cluster.Kubeconfig()).Start()
}

// client knows only the copy of ca.crt, an address and a token.
func (p *pod) client(address, token string) *client {
	config := &rest.Config{Host: "https://" + address, BearerToken: token}
	config.CAData, config.ServerName = []byte(testkit.Read(p.t, filepath.Join(p.copy, "ca.crt"))), "kubernetes.default.svc"
	return &client{p.t, config, testkit.Value(rest.HTTPClientFor(config))}
}

// write creates a ConfigMap, and returns the error's text or "created".
func (c *client) write(namespace string) string {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "written-"}}
	if _, err := kubernetes.NewForConfigOrDie(c.config).CoreV1().ConfigMaps(namespace).Create(c.t.Context(), object, metav1.CreateOptions{}); err != nil {
		return err.Error()
	}
	return "created"
}

func TestInClusterProxyAddsNoRights(t *testing.T) {
	t.Parallel()
	ns, own, other := cluster.Namespace(t), cluster.User(t), cluster.User(t)
	own.Grant(t, ns, corev1.Resource("configmaps"), "list", "watch", "create")
	for _, resource := range []string{"pods/exec", "pods/log"} {
		own.Grant(t, ns, corev1.Resource(resource), "get", "create")
	}
	ownToken, otherToken := own.Token(t), other.Token(t)
	p := newPod(t, ownToken)
	sidecar := p.start(cluster.Config().Host, "--service-address", "127.0.0.1:0")
	for _, address := range says(sidecar, `(?s)service address \(address=(\S+)\).*proxy is serving \(address=(\S+),`) {
		for token, want := range map[string]int{ownToken: 200, otherToken: 403, "": 403, "wrong-s3cret": 401} {
			c, header := p.client(address, token), []string{}
			subprotocol := "Sec-WebSocket-Protocol: v4"
			if token != "" {
				header = append(header, c.bearer())
				subprotocol += ", base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))
			}
			began := time.Now()
			for _, query := range []string{"", "?watch=1"} {
				testkit.Equal(t, c.send("GET "+configMaps(ns)+query, address, header...), want, query)
			}
			upgraded, absent := want, want
			if want == http.StatusOK {
				upgraded, absent = http.StatusSwitchingProtocols, http.StatusNotFound // The server checks rights first.
			}
			handshake := []string{
				subprotocol, "Connection: Upgrade", "Upgrade: websocket",
				"Origin: https://localhost", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==",
			}
			testkit.Equal(t, c.send("GET "+configMaps(ns)+"?watch=1", address, handshake...), upgraded, "a WebSocket")
			testkit.Equal(t, c.send("GET /api/v1/namespaces/"+ns+"/pods/absent/exec?stdout=1", address, handshake...), absent, "exec")
			testkit.Equal(t, c.send("GET /api/v1/namespaces/"+ns+"/pods/absent/log", address, header...), absent, "logs")
			if took := time.Since(began); took > 20*time.Second {
				t.Errorf("the answers %d took %v", want, took)
			}
		}
		for token, want := range map[string]string{ownToken: "created", otherToken: other.Name, "": `User "system:anonymous"`} {
			if got := p.client(address, token).write(ns); !strings.Contains(got, want) {
				t.Errorf("a write gave %q, want %q", got, want)
			}
		}
	}
	kubeconfig := filepath.Join(p.dir, "kubeconfig")
	testkit.Equal(t, newClient(t, kubeconfig).write(ns), "created")
	if all := sidecar.Stderr.String() + testkit.Read(t, kubeconfig); strings.Contains(all, ownToken) || strings.Contains(all, otherToken) || strings.Contains(all, "s3cret") {
		t.Error("a token is in the log or the kubeconfig")
	}
}

func TestInClusterProgramOutlivesARestartAndARotation(t *testing.T) {
	t.Parallel()
	ns, user := cluster.Namespace(t), cluster.User(t)
	user.Grant(t, ns, corev1.Resource("configmaps"), "list", "watch")
	first, next := user.Token(t), user.Token(t)
	for next == first { // An older server may give equal tokens within one second.
		time.Sleep(100 * time.Millisecond)
		next = user.Token(t)
	}
	p := newPod(t, first)
	sidecar := p.start(cluster.Config().Host)
	address := says(sidecar, `proxy is serving \(address=(\S+),`)[0]
	before, after := p.client(address, first), p.client(address, next) // The program reads ca.crt only once.

	sidecar.Signal(syscall.SIGKILL).Exits(rig.Killed)
	server := testkit.Value(faults.Start(cluster.Config(), faults.Options{ForwardAuthorization: true}))
	defer server.Close()
	sidecar = p.start(server.Config().Host, "--service-address", strings.TrimPrefix(server.Config().Host, "https://"))
	says(sidecar, `(?s)cannot listen on the service address.*proxy is serving`)

	p.project("ca.crt", string(server.Config().CAData)) // The server has a new authority, so the list waits for it.
	listed := testkit.Value(kubernetes.NewForConfigOrDie(before.config).CoreV1().ConfigMaps(ns).List(t.Context(), metav1.ListOptions{}))
	p.project("token", next)
	for deadline := time.Now().Add(rig.Timeout); testkit.Read(t, filepath.Join(p.copy, "token")) != next; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the new token was not copied")
		}
	}
	create(t, ns, "late", "1")
	gap := server.Inject(faults.ExpiredEvent(), faults.Once())
	watch := testkit.Value(kubernetes.NewForConfigOrDie(after.config).CoreV1().ConfigMaps(ns).Watch(t.Context(), metav1.ListOptions{
		ResourceVersion: listed.ResourceVersion, TimeoutSeconds: new(int64(rig.Timeout.Seconds())),
	}))
	defer watch.Stop()
	event := <-watch.ResultChan()
	if added, ok := event.Object.(*corev1.ConfigMap); !ok || added.Name != "late" || gap.Fired() == 0 {
		t.Errorf("the watch brought %v, across %d gaps", event, gap.Fired())
	}
}

func TestInClusterMistakes(t *testing.T) {
	t.Parallel()
	p, server := newPod(t, "any"), cluster.Config().Host
	for want, flags := range map[string][]string{
		"--client-certificate does not apply": {"--client-certificate", "file"},
		"--as does not apply":                 {"--as", "admin"},
		"the host must be localhost":          {"--service-address", ":443"},
	} {
		says(p.start(server, flags...).Exits(2), want)
	}
	for _, nested := range []*pod{
		{t, p.account, p.account, p.dir},
		{t, p.account, filepath.Join(p.account, "not", "yet"), p.dir},
		{t, p.account, p.copy, filepath.Join(p.copy, "dir")},
	} {
		says(nested.start(server).Exits(2), "a directory of its own")
	}
	says((&pod{t, t.TempDir(), p.copy, p.dir}).start(server).Exits(1), "needs the Pod's service account")

	sidecar := p.start(server)
	address := says(sidecar, `proxy is serving \(address=(\S+),`)[0]
	sidecar.Signal(syscall.SIGTERM).Exits(0)
	says(p.start(address).Exits(1), "KUBERNETES_SERVICE_HOST points at this proxy itself")
}
