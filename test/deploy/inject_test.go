//go:build unix

package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func inject(t *testing.T, text string, flags ...string) string {
	t.Helper()
	p := rig.Command(t, binary, append([]string{"inject"}, flags...)...)
	p.Cmd.Stdin = strings.NewReader(text)
	return p.Output()
}

// inject runs the command on the manifest's Deployment.
func (m *manifest) inject(t *testing.T, flags ...string) {
	t.Helper()
	m.deployment.APIVersion, m.deployment.Kind = "apps/v1", "Deployment"
	text, err := yaml.Marshal(m.deployment)
	rig.Must(t, err)
	m.deployment = new(appsv1.Deployment)
	rig.Must(t, yaml.UnmarshalStrict([]byte(inject(t, string(text), flags...)), m.deployment))
}

// restricted is what that level asks of a container.
const restricted = "image: a, securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}"

// dryRun gives the server a manifest as Helm 4 does, with server-side apply. A warning fails it.
func dryRun(t *testing.T, namespace, text string) *rig.Process {
	t.Helper()
	p := rig.Command(t, kubectl, "apply", "--server-side", "--dry-run=server", "--warnings-as-errors", "-o", "yaml",
		"--kubeconfig", cluster.Kubeconfig(), "-n", namespace, "-f", "-")
	p.Cmd.Stdin = strings.NewReader(text)
	return p.Start()
}

func podWith(spec string) string {
	return "---\n{apiVersion: v1, kind: Pod, metadata: {name: pod}, spec: {" + spec + "}}\n"
}

func TestEveryInjectedKindIsRestricted(t *testing.T) {
	t.Parallel()
	needsSidecars(t)
	const containers = "initContainers: [{name: init, " + restricted + "}], containers: [{name: app, " + restricted + "}]"
	const (
		template = "template: {metadata: {labels: {a: b}}, spec: {" + containers + "}}"
		selected = "spec: {selector: {matchLabels: {a: b}}, " + template + "}"
		job      = "spec: {template: {spec: {restartPolicy: Never, " + containers + "}}}"
	)
	namespace := restrictedNamespace(t)
	for kind, rest := range map[string]string{
		"v1 Pod": "spec: {" + containers + "}", "v1 PodTemplate": template, "v1 ReplicationController": "spec: {" + template + "}",
		"apps/v1 ReplicaSet": selected, "apps/v1 Deployment": selected, "apps/v1 StatefulSet": selected, "apps/v1 DaemonSet": selected,
		"batch/v1 Job": job, "batch/v1 CronJob": "spec: {schedule: '@daily', jobTemplate: {" + job + "}}",
	} {
		apiVersion, kind, _ := strings.Cut(kind, " ")
		t.Run(kind, func(t *testing.T) {
			text := inject(t, fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: a}, %s}", apiVersion, kind, rest), "--expect=pods", "--container=app")
			accepted := dryRun(t, namespace, text).Exits(0)
			accepted.Await(accepted.Stdout, "--in-cluster=")
			testkit.Equal(t, accepted.Stderr.String(), "")

			// That means something only if the server does look at the sidecar.
			refused := dryRun(t, namespace, strings.Replace(text, "readOnlyRootFilesystem: true", "privileged: false, runAsUser: 0", 1)).Exits(1)
			refused.Await(refused.Stderr, `PodSecurity "restricted.*"steadywatch"`)
		})
	}
}

func TestInjectedPodsAreAdmitted(t *testing.T) {
	t.Parallel()
	needsSidecars(t)
	const app = "containers: [{name: app, " + restricted
	namespace := restrictedNamespace(t)
	for name, c := range map[string]struct{ spec, token string }{
		"its own user":    {spec: "securityContext: {runAsUser: 1000, runAsGroup: 0, fsGroup: 2000}, " + app + "}]"},
		"its own aliases": {spec: "hostAliases: [{ip: 127.0.0.1, hostnames: [db]}], securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: '80'}]}, " + app + "}]"},
		"the same ports":  {spec: app + ", ports: [{name: steadywatch, containerPort: 17080}, {containerPort: 17443}, {containerPort: 443}]}]"},
		"guaranteed":      {spec: app + ", resources: {limits: {cpu: 1, memory: 1Gi}}}]"},
		"its own token": {token: "own", spec: "automountServiceAccountToken: false, volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token}}]}}], " +
			app + ", volumeMounts: [{name: own, mountPath: " + accountDir + "}]}]"},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after corev1.Pod
			rig.Must(t, yaml.Unmarshal([]byte(dryRun(t, namespace, podWith(c.spec)).Exits(0).Stdout.String()), &before))
			rig.Must(t, yaml.Unmarshal([]byte(dryRun(t, namespace, inject(t, podWith(c.spec), "--expect=pods")).Exits(0).Stdout.String()), &after))
			if before.Status.QOSClass == corev1.PodQOSGuaranteed {
				testkit.Equal(t, after.Status.QOSClass, corev1.PodQOSGuaranteed)
			}
			mounted := func(c corev1.Container) (volumes string) {
				for _, mount := range c.VolumeMounts {
					if mount.MountPath == accountDir {
						volumes += mount.Name
					}
				}
				return volumes
			}
			testkit.Equal(t, mounted(after.Spec.Containers[0]), "steadywatch-account")
			if got := mounted(own(&after.Spec)); got != c.token && (c.token != "" || !strings.HasPrefix(got, "kube-api-access-")) {
				t.Errorf("the sidecar's token comes from %q", got)
			}
		})
	}
}

func TestInjectedPodsMeetQuotasAndLimitRanges(t *testing.T) {
	t.Parallel()
	needsSidecars(t)
	namespace, core := restrictedNamespace(t), cluster.Client.CoreV1()
	hard, used := corev1.ResourceList{}, corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{"requests.cpu", "limits.cpu", "requests.memory", "limits.memory"} {
		hard[name], used[name] = resource.MustParse("10G"), resource.MustParse("0")
	}
	quota, err := core.ResourceQuotas(namespace).Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "all"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}, metav1.CreateOptions{})
	rig.Must(t, err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: hard, Used: used} // as its controller would
	_, err = core.ResourceQuotas(namespace).UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	rig.Must(t, err)
	awaitRefusal := func(text, cause string) {
		rig.Await(t, func() error {
			if p := dryRun(t, namespace, text); p.Wait() == 0 || !strings.Contains(p.Stderr.String(), cause) {
				return fmt.Errorf("want %q, got %q", cause, p.Stderr)
			}
			return nil
		})
	}
	awaitRefusal(podWith("containers: [{name: app, "+restricted+"}]"), "must specify limits.cpu")
	pod := podWith("containers: [{name: app, " + restricted + ", resources: {requests: {cpu: 100m}, limits: {cpu: 1, memory: 128Mi}}}]")
	dryRun(t, namespace, inject(t, pod)).Exits(0)

	_, err = core.LimitRanges(namespace).Create(t.Context(), &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "narrow"}, Spec: corev1.LimitRangeSpec{
		Limits: []corev1.LimitRangeItem{{
			Type: corev1.LimitTypeContainer, Min: corev1.ResourceList{"cpu": resource.MustParse("100m")}, Max: corev1.ResourceList{"memory": resource.MustParse("200Mi")},
		}},
	}}, metav1.CreateOptions{})
	rig.Must(t, err)
	awaitRefusal(inject(t, pod), "maximum memory")
	dryRun(t, namespace, inject(t, pod, "--requests=cpu=100m", "--max-memory=80Mi")).Exits(0)
}

// TestHelm runs the manual's commands on the chart that Helm makes for a beginner.
func TestHelm(t *testing.T) {
	if !*all {
		t.Skip("needs more than Go: make test-pods")
	}
	t.Parallel()
	commands := regexp.MustCompile(`(?m)^helm (.*\\\n)*.*`).FindAllString(testkit.Read(t, "../../docs/guides/pod.md"), -1)
	deploy, err := filepath.Abs("../../deploy")
	rig.Must(t, err)
	for _, version := range []string{"3", "4"} {
		bin, err := controlplane.Install(t.Context(), "helm-"+version, func(files string) (string, error) {
			return controlplane.FromConda(t.Context(), files, "kubernetes-helm="+version)
		})
		rig.Must(t, err)
		own := slices.DeleteFunc(slices.Clone(commands), func(c string) bool { return version != "4" && strings.HasSuffix(c, "# Helm 4 only") })
		p := rig.Command(t, "bash", "-eo", "pipefail", "-c", "helm create chart\n"+strings.Join(own, "\n"))
		rig.Must(t, os.Symlink(deploy, filepath.Join(p.Home, "deploy")))
		p.In(p.Home).Env("PATH=" + bin + ":" + filepath.Dir(binary) + ":" + os.Getenv("PATH")).Output()
		p.Await(p.Stdout, "image: registry.example.com/steadywatch\n")
		p.Await(p.Stderr, "sidecar is injected")
	}
}
