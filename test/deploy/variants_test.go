//go:build unix

package deploy_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A container has a service account that may watch the ConfigMaps of its namespace, and a volume at /files.
type container struct {
	*rig.Process
	t               *testing.T
	namespace, root string
}

func newContainer(t *testing.T, variant string, args ...string) container {
	t.Helper()
	c, user := container{t: t, namespace: cluster.Namespace(t), root: t.TempDir()}, cluster.User(t)
	user.Grant(t, c.namespace, corev1.Resource("configmaps"), "list", "watch")
	c.write(accountDir+"/token", user.Token(t))
	c.write(accountDir+"/namespace", c.namespace)
	c.write(accountDir+"/ca.crt", string(cluster.Config().CAData))
	c.write("/scripts/hook.sh", `echo "hook saw" /files/*`)
	rig.Must(t, os.Mkdir(filepath.Join(c.root, "files"), 0o755))
	server := testkit.Value(url.Parse(cluster.Config().Host))
	c.Process = images[variant].command(t, c.root, args...).Env("KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port())
	return c
}

func (c container) write(name, content string) {
	c.t.Helper()
	path := filepath.Join(c.root, name)
	rig.Must(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(c.t, os.WriteFile(path, []byte(content), 0o644))
}

// addDashboard makes a ConfigMap with one key, NAME.json.
func (c container) addDashboard(name string) {
	c.t.Helper()
	testkit.Value(cluster.Client.CoreV1().ConfigMaps(c.namespace).Create(c.t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"dashboard": "1"}}, Data: map[string]string{name + ".json": "{}"},
	}, metav1.CreateOptions{}))
}

func (c container) hasDashboard(name string) {
	c.t.Helper()
	path := filepath.Join(c.root, "files", name+".json")
	rig.Await(c.t, func() error { _, err := os.Stat(path); return err })
	testkit.Equal(c.t, testkit.Read(c.t, path), "{}", name)
}

func TestThePlainImageMirrors(t *testing.T) {
	needsImages(t)
	c := newContainer(t, plain, "mirror", "configmaps", "-l", "dashboard", "--dir", "/files")
	c.addDashboard("a")
	c.Start()
	c.hasDashboard("a")
	c.addDashboard("b")
	c.hasDashboard("b")
	c.Signal(syscall.SIGTERM).Exits(0)
}

func TestOnlyTheShellImageRunsCommands(t *testing.T) {
	needsImages(t)
	args := []string{"follow", "configmaps", "--exit-on-sync", "--exec", `echo "saw $STEADYWATCH_NAME"; steadywatch version`}
	c := newContainer(t, shell, args...)
	c.addDashboard("a")
	c.Start().Exits(0).Await(c.Stdout, "saw a\nsteadywatch "+version)

	c = newContainer(t, plain, args...)
	c.Start().Exits(1, 2).Await(c.Stderr, "--exec needs a shell")
}

func TestTheSidecarImageNeedsNoArguments(t *testing.T) {
	needsImages(t)
	c := newContainer(t, k8sSidecar)
	c.addDashboard("a")
	c.Env("LABEL=dashboard", "FOLDER=/files", "SCRIPT=/scripts/hook.sh", "HEALTH_HOST=127.0.0.1", "HEALTH_PORT=0").Start()
	c.Answers("/healthz", http.StatusOK, "ok")
	c.hasDashboard("a")
	c.addDashboard("b")
	c.Await(c.Stdout, "hook saw /files/a.json /files/b.json")
	c.Signal(syscall.SIGTERM).Exits(0)
}

// The Pod has no authority for the server, as where a chart sets SKIP_TLS_VERIFY.
func TestTheSidecarImageNeedsOnlyItsToken(t *testing.T) {
	needsImages(t)
	c := newContainer(t, k8sSidecar)
	rig.Must(t, os.Remove(filepath.Join(c.root, accountDir, "ca.crt")))
	c.addDashboard("a")
	c.Env("SKIP_TLS_VERIFY=true", "METHOD=LIST", "LABEL=dashboard", "FOLDER=/files", "HEALTH_HOST=127.0.0.1", "HEALTH_PORT=0").Output()
	c.hasDashboard("a")
}
