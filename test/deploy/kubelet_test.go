//go:build unix

package deploy_test

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

var (
	natsAddress   = regexp.MustCompile(`(nats|tls)://[^/]+`)
	listenAddress = regexp.MustCompile(`^(--listen|--address|--service-address)=.*`)
)

// A pod has passed admission, and has its volumes on disk.
type pod struct {
	*corev1.Pod
	t       *testing.T
	root    string            // of steadywatch's container, with the volumes in their places
	volumes map[string]string // their folders, by name
	nats    string            // stands in for the manifest's NATS servers

	authority  string // of the server that it reaches
	tokenOwner *authenticationv1.BoundObjectReference

	steadywatch *rig.Process
}

// admit does the work of the Deployment's controllers.
func (m *manifest) admit(t *testing.T, namespace string) *corev1.Pod {
	t.Helper()
	createAccount(t, namespace, m.spec().ServiceAccountName)
	created, err := cluster.Client.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: m.deployment.Name + "-", Labels: m.deployment.Spec.Template.Labels},
		Spec:       *m.spec(),
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	return created
}

// newPod admits a Pod, and mounts its volumes.
func (m *manifest) newPod(t *testing.T, namespace string) *pod {
	t.Helper()
	p := &pod{Pod: m.admit(t, namespace), t: t, root: t.TempDir(), volumes: map[string]string{}, authority: string(cluster.Config().CAData)}
	p.tokenOwner = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.Name, UID: p.UID}
	for _, mount := range containers(&p.Spec)[0].VolumeMounts {
		p.volumes[mount.Name] = filepath.Join(p.root, mount.MountPath)
	}
	p.mount()
	return p
}

// mount makes each volume, or gives it new contents. As with the kubelet, all its files change
// at once: each is a link through ..data, which is itself a link.
func (p *pod) mount() {
	for _, v := range p.Spec.Volumes {
		dir := p.volumes[v.Name]
		rig.Must(p.t, os.MkdirAll(dir, 0o755))
		if v.EmptyDir != nil {
			continue
		}
		data, err := os.MkdirTemp(dir, "..20")
		rig.Must(p.t, err)
		for name, content := range p.contents(v) {
			rig.Must(p.t, os.WriteFile(filepath.Join(data, name), []byte(content), 0o600))
			if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
				rig.Must(p.t, err)
			}
		}
		rig.Must(p.t, os.Symlink(filepath.Base(data), filepath.Join(dir, "..data_tmp")))
		rig.Must(p.t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
}

func containers(spec *corev1.PodSpec) []corev1.Container {
	return slices.Concat(spec.InitContainers, spec.Containers)
}

// own returns the container that runs steadywatch.
func own(spec *corev1.PodSpec) corev1.Container {
	all := containers(spec)
	return all[slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == "steadywatch" })]
}

func (p *pod) token() string {
	issued, err := cluster.Client.CoreV1().ServiceAccounts(p.Namespace).CreateToken(p.t.Context(), p.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: p.tokenOwner}}, metav1.CreateOptions{})
	rig.Must(p.t, err)
	return issued.Status.Token
}

func (p *pod) contents(v corev1.Volume) map[string]string {
	files := map[string]string{}
	for _, source := range v.Projected.Sources {
		switch {
		case source.ServiceAccountToken != nil:
			files[source.ServiceAccountToken.Path] = p.token()
		case source.ConfigMap != nil && source.ConfigMap.Name == "kube-root-ca.crt" && source.ConfigMap.Items[0].Key == "ca.crt":
			files[source.ConfigMap.Items[0].Path] = p.authority
		case source.DownwardAPI != nil && source.DownwardAPI.Items[0].FieldRef.FieldPath == "metadata.namespace":
			files[source.DownwardAPI.Items[0].Path] = p.Namespace
		default:
			p.t.Fatalf("cannot project %v", &source)
		}
	}
	return files
}

// settings returns a container's arguments and environment, with references to
// variables expanded and every address on loopback.
func (p *pod) settings(c corev1.Container, mapPaths bool) (args, env []string) {
	var pairs []string
	if mapPaths {
		for _, mount := range c.VolumeMounts {
			pairs = append(pairs, mount.MountPath, p.volumes[mount.Name])
		}
	}
	mapped := func(text string) string {
		text = natsAddress.ReplaceAllLiteralString(text, p.nats)
		return listenAddress.ReplaceAllString(strings.NewReplacer(pairs...).Replace(text), "$1=127.0.0.1:0")
	}
	for _, variable := range c.Env {
		value := mapped(variable.Value)
		env, pairs = append(env, variable.Name+"="+value), append(pairs, "$("+variable.Name+")", value)
	}
	for _, arg := range c.Args {
		args = append(args, mapped(arg))
	}
	return args, env
}

// start runs steadywatch's container.
func (p *pod) start() *pod {
	p.t.Helper()
	args, env := p.settings(own(&p.Spec), !*inImage)
	switch {
	case *inImage:
		p.steadywatch = images[plain].command(p.t, p.root, args...)
	case args[0] == "proxy":
		p.steadywatch = rig.Command(p.t, binary, append(args, "--service-account-dir="+filepath.Join(p.root, accountDir))...)
	default:
		p.steadywatch = rig.Command(p.t, binary, args...).Env("KUBECONFIG=" + p.kubeconfig())
	}
	server, err := url.Parse(cluster.Config().Host)
	rig.Must(p.t, err)
	p.steadywatch.Env("KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port()).Env(env...).Start()
	return p
}

// kubeconfig says what the in-cluster default would, whose path is fixed.
func (p *pod) kubeconfig() string {
	dir, path := filepath.Join(p.root, accountDir), filepath.Join(p.t.TempDir(), "kubeconfig")
	rig.Must(p.t, clientcmd.WriteToFile(api.Config{
		CurrentContext: "pod",
		Contexts:       map[string]*api.Context{"pod": {Cluster: "pod", AuthInfo: "pod", Namespace: testkit.Read(p.t, filepath.Join(dir, "namespace"))}},
		Clusters:       map[string]*api.Cluster{"pod": {Server: cluster.Config().Host, CertificateAuthority: filepath.Join(dir, "ca.crt")}},
		AuthInfos:      map[string]*api.AuthInfo{"pod": {TokenFile: filepath.Join(dir, "token")}},
	}, path))
	return path
}

// route returns the path that a container's probe requests of steadywatch, having
// checked that the kubelet would reach --listen on the probe's port.
func (p *pod) route(c corev1.Container, probe *corev1.Probe) string {
	p.t.Helper()
	port := probe.HTTPGet.Port
	for _, named := range c.Ports {
		if named.Name == port.StrVal {
			port = intstr.FromInt32(named.ContainerPort)
		}
	}
	if want := "--listen=" + net.JoinHostPort("", port.String()); !slices.Contains(own(&p.Spec).Args, want) {
		p.t.Fatalf("a probe of %s needs %s", c.Name, want)
	}
	return probe.HTTPGet.Path
}

// passesProbes waits for each probe of each container to pass.
func (p *pod) passesProbes() {
	p.t.Helper()
	for _, c := range containers(&p.Spec) {
		if cmp.Or(c.LivenessProbe, c.ReadinessProbe) == nil {
			p.t.Errorf("%s has no probe", c.Name)
		}
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			if probe != nil {
				p.steadywatch.Answers(p.route(c, probe), http.StatusOK, "")
			}
		}
	}
}

// wasNeverRefused checks that the rights were enough.
func (p *pod) wasNeverRefused() {
	p.t.Helper()
	if lines := p.steadywatch.Stderr.Lines("forbidden", "Unauthorized"); lines != nil {
		p.t.Errorf("it was refused: %s", lines)
	}
}
