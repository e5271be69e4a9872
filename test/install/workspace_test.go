package install

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/rig"
)

// first is how "-o name" prints the ConfigMap that every workspace's namespace has.
const first = "configmap/first\n"

// A workspace is one user's files and variables, and a namespace of theirs. Programs run
// in another folder than dir, so that a relative path shows where it starts.
type workspace struct {
	*testing.T
	dir       string
	namespace string
	env       []string
	flags     []string
	changes   int
}

// newWorkspace starts with the administrator's kubeconfig.
func newWorkspace(t *testing.T) *workspace {
	t.Helper()
	d := &workspace{T: t, dir: t.TempDir(), namespace: plane.Namespace(t)}
	d.create("first")
	d.setenv("KUBECONFIG", d.write("kubeconfig", d.kubeconfig(direct(), admin())))
	return d
}

func (d *workspace) setenv(name, value string) { d.env = append(d.env, name+"="+value) }

func (d *workspace) path(name string) string { return filepath.Join(d.dir, name) }

// write replaces a file in one step, since a running program may read it.
func (d *workspace) write(name, content string) (path string) {
	d.Helper()
	path = d.path(name)
	rig.Must(d, os.MkdirAll(filepath.Dir(path), 0o700))
	rig.Must(d, os.WriteFile(path+".new", []byte(content), 0o600))
	rig.Must(d, os.Rename(path+".new", path))
	return path
}

func (d *workspace) read(name string) string {
	d.Helper()
	content, err := os.ReadFile(d.path(name))
	rig.Must(d, err)
	return string(content)
}

func direct() []string {
	return []string{"server: " + plane.Config().Host, data("certificate-authority", plane.Config().CAData)}
}

func admin() []string { return []string{"token: " + plane.Config().BearerToken} }

func data(field string, content []byte) string {
	return field + "-data: " + base64.StdEncoding.EncodeToString(content)
}

// entry is a kubeconfig's list of clusters, users or contexts, with one named "here".
func entry(kind string, fields ...string) string {
	return fmt.Sprintf("%[1]ss:\n- name: here\n  %[1]s:\n    %[2]s\n", kind, strings.Join(fields, "\n    "))
}

func (d *workspace) context() string {
	return "current-context: here\n" + entry("context", "cluster: here", "user: here", "namespace: "+d.namespace)
}

func (d *workspace) kubeconfig(cluster, user []string) string {
	return "apiVersion: v1\nkind: Config\n" + d.context() + entry("cluster", cluster...) + entry("user", user...)
}

func (d *workspace) use(cluster, user []string) { d.write("kubeconfig", d.kubeconfig(cluster, user)) }

func (d *workspace) command(program string, args ...string) *rig.Process {
	d.Helper()
	p := rig.Command(d, program, args...)
	return p.In(p.Home).Env(d.env...).TerminateFirst()
}

func (d *workspace) create(name string) {
	d.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}}
	_, err := plane.Client.CoreV1().ConfigMaps(d.namespace).Create(d.Context(), object, metav1.CreateOptions{})
	rig.Must(d, err)
}

// sees waits until p has printed the first ConfigMap, makes another, and waits for
// that one.
func (d *workspace) sees(p *rig.Process) {
	d.Helper()
	p.Await(p.Stdout, first)
	d.changes++
	name := fmt.Sprint("change-", d.changes)
	d.create(name)
	p.Await(p.Stdout, "configmap/"+name+"\n")
}

// follow starts a command, given as its first words, on the workspace's ConfigMaps.
func (d *workspace) follow(program string, words ...string) *rig.Process {
	d.Helper()
	return d.command(program, append(words, "follow", "configmaps", "-o", "name")...).Start()
}

// searchPath puts folders, and kubectl's, before the PATH.
func searchPath(dirs ...string) string {
	return strings.Join(append(dirs, filepath.Dir(kubectl), os.Getenv("PATH")), string(filepath.ListSeparator))
}
