package deploy_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A trial is one program in a Pod. It prints ADDED and the name for each new object.
type trial struct {
	*sandbox
	server  *rig.Proxy
	crd     controlplane.CRD
	program *rig.Process
}

func TestInClusterProgramsAreHealed(t *testing.T) {
	t.Parallel()
	needsSidecars(t)
	script := func(t *testing.T, name string) string {
		t.Helper()
		path, err := filepath.Abs("testdata/" + name)
		rig.Must(t, err)
		return path
	}
	install := func(t *testing.T, peer peers.Peer) []string {
		t.Helper()
		program, err := peer.Install(t.Context(), t.TempDir())
		rig.Must(t, err)
		return program.Command("")
	}
	for name, c := range map[string]struct {
		command func(*testing.T) []string // lacks the namespace
		fault   func(*trial)
	}{
		// With no kubeconfig, it calls rest.InClusterConfig.
		"client-go": {func(t *testing.T) []string { t.Helper(); return install(t, peers.RetryWatcher)[:2] }, (*trial).loseHistory},
		"python": {func(t *testing.T) []string {
			t.Helper()
			return []string{install(t, peers.Python)[0], script(t, "in_cluster.py")}
		}, (*trial).loseHistory},
		"kopf": {func(t *testing.T) []string {
			t.Helper()
			return []string{lookPath(t, "kopf"), "run", "--standalone", script(t, "kopf_in_cluster.py"), "--namespace"}
		}, (*trial).addLateCRD},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "client-go" && !*all {
				t.Skip("needs more than Go: make test-pods")
			}
			t.Parallel()
			command := c.command(t)

			t.Run("alone", func(t *testing.T) {
				t.Parallel()
				tr := startTrial(t, command, false)
				c.fault(tr)
				select {
				case <-tr.program.Done():
					t.Logf("it ended with %v", tr.program.Cmd.ProcessState)
				case <-time.After(30 * time.Second):
					t.Log("it still runs")
				}
				if lines := tr.program.Stdout.Lines("ADDED late"); lines != nil {
					t.Errorf("it needs no healing: %s", lines)
				}
			})
			t.Run("injected", func(t *testing.T) {
				t.Parallel()
				tr := startTrial(t, command, true)
				tr.rotateToken()
				c.fault(tr)
				tr.program.Await(tr.program.Stdout, "ADDED late")
				testkit.Equal(t, len(tr.program.Stdout.Lines("ADDED late")), 1)

				program, sidecar := tr.Spec.Containers[0], own(&tr.Spec)
				tr.awaitProbe(program, program.LivenessProbe, http.StatusOK)
				tr.program.Kill()
				tr.awaitProbe(program, program.LivenessProbe, http.StatusServiceUnavailable)
				tr.awaitProbe(sidecar, sidecar.LivenessProbe, http.StatusOK)
			})
		})
	}
}

// startTrial returns once the program watches. An init container uses the API before it.
func startTrial(t *testing.T, command []string, injected bool) *trial {
	t.Helper()
	m, namespace := load(t, "sidecar.yaml"), restrictedNamespace(t)
	m.install(t, namespace)
	tr := &trial{crd: controlplane.NewCRD("Widget"), server: rig.NewProxy(t, cluster.Config(), faults.Options{ForwardAuthorization: true})}
	var grants []grant
	for _, verb := range []string{"list", "watch"} {
		grants = append(grants,
			grant{verb: verb, group: tr.crd.Group, resource: "widgets"}, grant{verb: verb, resource: "namespaces", everywhere: true},
			grant{verb: verb, group: "apiextensions.k8s.io", resource: "customresourcedefinitions", everywhere: true})
	}
	for _, g := range grants {
		m.give(t, namespace, g)
	}
	m.awaitGrants(t, namespace, grants)

	m.deployment.Spec.Template.Annotations = map[string]string{"steadywatch/inject": "false"}
	m.inject(t)
	m.deployment.Spec.Template.Annotations = nil
	program := &m.spec().Containers[0]
	program.Command, program.Args, program.Env = command, []string{namespace}, []corev1.EnvVar{{Name: "GROUP", Value: tr.crd.Group}}
	m.spec().InitContainers = []corev1.Container{{
		Name: "init", Image: "kubectl", Command: []string{kubectl, "get", "configmaps"}, SecurityContext: program.SecurityContext,
	}}
	if injected {
		m.inject(t, "--expect=configmaps", "--abandon-after=10s")
	}

	p := m.newPod(t, namespace)
	p.authority, p.tokenOwner = string(tr.server.Config().CAData), createSecret(t, namespace)
	p.mount()
	tr.sandbox = p.newSandbox(strings.TrimPrefix(tr.server.Config().Host, "https://"))
	createConfigMap(t, namespace, "first")
	tr.program = tr.start()
	tr.program.Await(tr.program.Stdout, "ADDED first")
	createConfigMap(t, namespace, "second")
	tr.program.Await(tr.program.Stdout, "ADDED second")
	return tr
}

func createSecret(t *testing.T, namespace string) *authenticationv1.BoundObjectReference {
	t.Helper()
	secret, err := cluster.Client.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "owner-"}}, metav1.CreateOptions{})
	rig.Must(t, err)
	return &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: secret.Name, UID: secret.UID}
}

// rotateToken gives the Pod a new token, and ends the old one by deleting what it is bound to.
func (tr *trial) rotateToken() {
	t := tr.t
	t.Helper()
	tokenOf := func(c corev1.Container) string {
		for _, mount := range c.VolumeMounts {
			if mount.MountPath == accountDir {
				return testkit.Read(t, filepath.Join(tr.volumes[mount.Name], "token"))
			}
		}
		return ""
	}
	old, owner := tokenOf(own(&tr.Spec)), tr.tokenOwner
	tr.tokenOwner = createSecret(t, tr.Namespace)
	tr.mount()
	rig.Await(t, func() error {
		if token := tokenOf(tr.Spec.Containers[0]); token == old || token != tokenOf(own(&tr.Spec)) {
			return errors.New("the program does not have the new token")
		}
		return nil
	})
	// The kubelet leaves a program minutes to read the new one, and client-go and Python's client read it each minute.
	rig.Must(t, rig.Sleep(t.Context(), time.Minute))
	rig.Must(t, cluster.Client.CoreV1().Secrets(tr.Namespace).Delete(t.Context(), owner.Name, metav1.DeleteOptions{}))
	rig.Await(t, func() error {
		review, err := cluster.Client.AuthenticationV1().TokenReviews().Create(t.Context(),
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: old}}, metav1.CreateOptions{})
		if err == nil && review.Status.Authenticated {
			err = errors.New("the old token still works")
		}
		return err
	})
}

// loseHistory ends the watch with a 410, and then makes an object.
func (tr *trial) loseHistory() {
	tr.t.Helper()
	tr.server.AwaitFired(tr.server.Inject(faults.ExpiredEvent(), faults.Resource("configmaps")), 1)
	unavailable := tr.server.Inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
	createConfigMap(tr.t, tr.Namespace, "late")
	time.AfterFunc(time.Second, unavailable.Lift)
}

// addLateCRD makes a CRD and an object of it, while discovery lags.
func (tr *trial) addLateCRD() {
	t := tr.t
	t.Helper()
	lag := tr.server.Inject(faults.StaleDiscovery(tr.crd.Group))
	cluster.InstallCRD(t, tr.crd)
	tr.server.AwaitFired(lag, 1)
	time.AfterFunc(6*time.Second, lag.Lift)
	widget := new(unstructured.Unstructured)
	widget.SetGroupVersionKind(tr.crd.Resource().GroupVersion().WithKind(tr.crd.Kind))
	widget.SetName("late")
	_, err := cluster.Dynamic.Resource(tr.crd.Resource()).Namespace(tr.Namespace).Create(t.Context(), widget, metav1.CreateOptions{})
	rig.Must(t, err)
}
