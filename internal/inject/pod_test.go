package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

const (
	oneContainer = "containers: [{name: app}]"
	tokenMount   = "volumeMounts: [{name: token, mountPath: " + accountDir + "}]"
)

func podWith(spec string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {" + spec + "}}\n"
}

// injected returns the Pod's spec after a run, and the log.
func injected(t *testing.T, input string, changes ...func(*Options)) (corev1.PodSpec, string) {
	t.Helper()
	output, log := run(t, input, changes...)
	text, err := json.Marshal(valueOf(t, output))
	testkit.Must(t, err)
	var pod corev1.Pod
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.DisallowUnknownFields()
	testkit.Must(t, decoder.Decode(&pod))
	return pod.Spec, log
}

func TestRefusals(t *testing.T) {
	for spec, want := range map[string]string{
		"hostNetwork: yes, " + oneContainer:                               "hostNetwork",
		"os: {name: windows}, " + oneContainer:                            "Windows",
		"nodeSelector: {kubernetes.io/os: windows}, " + oneContainer:      "Windows",
		"containers: [{name: a, args: [-kubeconfig, /k]}]":                "its own -kubeconfig",
		"containers: [{name: a, args: [-c, 'run --kubeconfig=/k']}]":      "its own --kubeconfig",
		"containers: [{name: a, envFrom: [{configMapRef: {name: api}}]}]": "its own KUBERNETES_SERVICE_HOST",
		"containers: [{name: steadywatch}]":                               "container named",
		"initContainers: [{name: steadywatch}], " + oneContainer:          "container named",
		"volumes: [{name: steadywatch-account}], " + oneContainer:         "volume named",
		"containers: [{name: a}, {name: b, " + tokenMount + "}]":          "different tokens",
		"containers: [{name: a, env: [{name: KUBECONFIG, value: /k}]}]":   "its own KUBECONFIG",
		"containers: [{name: a, env: [{name: KUBERNETES_SERVICE_HOST}]}]": "its own KUBERNETES_SERVICE_HOST",
		"containers: [{name: a, args: [--kubeconfig=/k]}]":                "its own --kubeconfig",
		"containers: [{name: a, env: {A: b}}]":                            "env is not a list",
		"securityContext: 1, " + oneContainer:                             "securityContext is not a mapping",
		"containers: []":                                                  "no containers",

		"containers: [{name: a, volumeMounts: [{name: t, mountPath: " + accountDir + "/token}]}]":            "by itself",
		"volumes: [{name: token, secret: {defaultMode: 0400}}], containers: [{name: a, " + tokenMount + "}]": "could not read",
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: " +
			"[{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [windows]}]}]}}}, " + oneContainer: "Windows",
	} {
		input := podWith(oneContainer) + "---\n" + podWith(spec) +
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: api}, data: {KUBERNETES_SERVICE_HOST: api.example.com}}"
		output, err := Manifests([]byte(input), defaults())
		if output != "" || err == nil || !strings.HasPrefix(err.Error(), "Pod/p, in the document at line 2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s} got %v, want %q", spec, err, want)
		}
	}
}

func TestAWorkloadWithNoTokenDoesNotStopTheOthers(t *testing.T) {
	const account = "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: bare}, automountServiceAccountToken: false}\n"
	operator := podWith("serviceAccountName: bare, automountServiceAccountToken: true, " + oneContainer)
	alone, _ := run(t, operator)
	for _, spec := range []string{"automountServiceAccountToken: false", "serviceAccountName: bare", "serviceAccountName: bare, hostNetwork: true"} {
		database := "---\n" + podWith(spec+", "+oneContainer) + account
		output, log := run(t, operator+database)
		if output != alone+database || !strings.Contains(log, "has no token") {
			t.Errorf("{%s} became %s, with the log %s", spec, output, log)
		}

		// It is refused if it is all there is, or if the user has named it.
		opts := defaults()
		_, err := Manifests([]byte(database), opts)
		testkit.Mentions(t, err, "automountServiceAccountToken is false")
		opts.Only = []string{"p"}
		_, err = Manifests([]byte(operator+database), opts)
		testkit.Mentions(t, err, "automountServiceAccountToken is false")
	}
}

func TestAnEmptyKubeconfigFlagIsThePodsOwnLogin(t *testing.T) {
	for _, args := range []string{"--kubeconfig=", "--kubeconfig, ''", "--kubeconfig, '', --v=2", `'run --kubeconfig=""'`} {
		run(t, podWith("containers: [{name: a, args: ["+args+"]}]"))
	}
}

func TestAWebProxyIsNotAskedForTheSidecar(t *testing.T) {
	const (
		web       = "env: [{name: https_proxy, value: 'http://web'}"
		configMap = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {HTTPS_PROXY: 'http://web', no_proxy: .svc}}"
	)
	for container, want := range map[string]string{
		"env: [{name: NO_PROXY, value: .svc}]":   "NO_PROXY=.svc",
		web + "]":                                "NO_PROXY=127.0.0.1",
		web + ", {name: no_proxy, value: .svc}]": "no_proxy=.svc,127.0.0.1",
		web + ", {name: NO_PROXY, value: 127.0.0.10}, {name: no_proxy}]": "NO_PROXY=127.0.0.10,127.0.0.1 no_proxy=127.0.0.1",
		web + ", {name: NO_PROXY, value: 'a, 127.0.0.1'}]":               "NO_PROXY=a, 127.0.0.1",
		web + ", {name: NO_PROXY, value: '*'}]":                          "NO_PROXY=*",
		web + ", {name: NO_PROXY, valueFrom: {secretKeyRef: {key: a}}}]": "NO_PROXY=",
		web + "], envFrom: [{secretRef: {name: unknown}}]":               "",
		"envFrom: [{configMapRef: {name: web}}]":                         "no_proxy=$(no_proxy),127.0.0.1",
		"envFrom: [{configMapRef: {name: web}, prefix: X_}]":             "",
	} {
		pod, log := injected(t, podWith("containers: [{name: a, "+container+"}]")+configMap)
		var got []string
		for _, variable := range pod.Containers[0].Env {
			if strings.EqualFold(variable.Name, "NO_PROXY") {
				got = append(got, variable.Name+"="+variable.Value)
			}
		}
		if strings.Join(got, " ") != want || strings.Contains(log, "web proxy") != strings.Contains(container, "secret") {
			t.Errorf("{%s}: got %q, want %q; log: %s", container, got, want, log)
		}
	}
}

// The warning about a container's own probe asks the user to write these.
func TestAUsersOwnCheckOfTheSidecarKeepsWorking(t *testing.T) {
	for _, probe := range []string{
		"livenessProbe: {httpGet: {path: /livez, port: 17080}, periodSeconds: 30}",
		"livenessProbe: {exec: {command: [sh, -c, 'ok && curl -f http://127.0.0.1:17080/livez']}}",
	} {
		output, log := run(t, podWith("containers: [{name: app, "+probe+"}]"), expecting)
		if !strings.Contains(output, probe) || !strings.Contains(output, "--listen=:17080") || strings.Contains(log, "WARN") {
			t.Errorf("{%s} became %s, with the log %s", probe, output, log)
		}
	}
}

func TestNoProbeOfTheSidecarOutlastsIt(t *testing.T) {
	output, _ := run(t, podWith("containers: [{name: app, livenessProbe: {httpGet: {path: /livez, port: 17080}}}]"), expecting)
	output, _ = run(t, strings.Replace(output, "name: p}", "annotations: {steadywatch/inject: 'false'}}", 1))
	if strings.Contains(output, "17080") {
		t.Errorf("got %s", output)
	}
}

func TestWhoGetsWhichToken(t *testing.T) {
	const ours = accountVolume
	for spec, want := range map[string][]string{ // the sidecar's, and then the others'
		"initContainers: [{name: init}], " + oneContainer: {"", ours, ours},

		"automountServiceAccountToken: false, containers: [{name: a, " + tokenMount + "}, {name: b}]":                   {"token", ours, ""},
		"containers: [{name: a, volumeMounts: [{name: token, mountPath: /run/secrets/kubernetes.io/serviceaccount/}]}]": {"token", ours},
		"volumes: [{name: token, emptyDir: {}}], containers: [{name: a}, {name: hidden, " + tokenMount + "}]":           {"", ours, "token"},
		"containers: [{name: a}, {name: skipped, env: [{name: KUBECONFIG, value: /k}]}]":                                {"", ours, ""},
	} {
		pod, _ := injected(t, podWith(spec), func(o *Options) { o.SkipContainers = []string{"skipped"} })
		var got []string
		for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
			volume := ""
			for _, mount := range c.VolumeMounts {
				if mount.MountPath == accountDir {
					volume = mount.Name
				}
			}
			if redirected := slices.Contains(c.Env, corev1.EnvVar{Name: hostVariable, Value: loopback}); redirected != (volume == ours) {
				t.Errorf("{%s}: %s has the variables %v and the volume %q", spec, c.Name, c.Env, volume)
			}
			got = append(got, volume)
		}
		if !slices.Equal(got, want) || pod.InitContainers[0].Name != sidecarName {
			t.Errorf("{%s}: got %q, want %q", spec, got, want)
		}
	}
}

func TestPortsGiveWay(t *testing.T) {
	for container, want := range map[string]ports{
		"ports: [{containerPort: 8080}]":                                             {17443, 17080},
		"ports: [{name: steadywatch, containerPort: 17443}, {containerPort: 17444}]": {17445, 17080},
		"readinessProbe: {tcpSocket: {port: 17080}}":                                 {17443, 17081},
		"livenessProbe: {httpGet: {path: /healthz, port: 17080}}":                    {17443, 17081},
		"args: ['--metrics=:17080'], env: [{name: PORT, value: '17443'}]":            {17444, 17081},
	} {
		pod, _ := injected(t, podWith("containers: [{name: app, "+container+"}]"))
		sidecar, app := pod.InitContainers[0], pod.Containers[0]
		if !slices.Contains(sidecar.Args, fmt.Sprint("--address=127.0.0.1:", want.proxy)) || app.Env[1].Value != fmt.Sprint(want.proxy) ||
			app.Env[2] != (corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT_HTTPS", Value: fmt.Sprint(want.proxy)}) ||
			!slices.Contains(sidecar.Args, fmt.Sprint("--listen=:", want.health)) || int64(sidecar.StartupProbe.HTTPGet.Port.IntVal) != want.health {
			t.Errorf("{%s}: want %v, got %q and %v", container, want, sidecar.Args, app.Env)
		}
		if len(app.Ports) > 0 && app.Ports[0].Name == sidecar.Ports[0].Name {
			t.Errorf("{%s}: two ports have one name", container)
		}
	}

	// A program that has learned the port of /livez must keep it.
	first, _ := run(t, podWith(oneContainer))
	pod, _ := injected(t, strings.Replace(first, "{name: app,", "{name: app, args: ['--check=127.0.0.1:17080'],", 1))
	if args := pod.InitContainers[0].Args; !slices.Contains(args, "--listen=:17080") || pod.Containers[0].Args == nil {
		t.Errorf("the port moved: %q", args)
	}
}

func TestHostAliasesAreAddedWhereTheyDoNoHarm(t *testing.T) {
	sysctl := func(value string) string {
		return "securityContext: {sysctls: [{name: " + portSysctl + ", value: '" + value + "'}]}, " + oneContainer
	}
	for spec, cause := range map[string]string{
		oneContainer: "",
		sysctl("80"): "",
		"hostAliases: [{ip: 127.0.0.1, hostnames: [db]}], " + oneContainer:                                     "",
		"containers: [{name: a, args: ['--url=https://a:443'], ports: [{containerPort: 443, protocol: UDP}]}]": "",

		sysctl("1024"): portSysctl,
		"containers: [{name: a, ports: [{name: https, containerPort: 443}]}]":                 "port 443",
		"containers: [{name: a, readinessProbe: {httpGet: {port: 443}}}]":                     "port 443",
		"containers: [{name: a, args: [--secure-port=443]}]":                                  "port 443",
		"hostAliases: [{ip: 10.0.0.1, hostnames: [kubernetes.default.svc]}], " + oneContainer: "own hostAliases",
		"containers: [{name: a}, {name: skipped}]":                                            "skipped container",
	} {
		pod, log := injected(t, podWith(spec), func(o *Options) { o.SkipContainers = []string{"skipped"} })
		listens := slices.Contains(pod.InitContainers[0].Args, "--service-address=127.0.0.1:443")
		aliased := len(pod.HostAliases) == 1 && pod.HostAliases[0].IP == loopback && slices.Contains(pod.HostAliases[0].Hostnames, "kubernetes.default.svc")
		if want := cause == ""; listens != want || aliased != want || strings.Contains(log, "will not be healed") == want || !strings.Contains(log, cause) {
			t.Errorf("{%s}: listens: %t, aliases: %v, log: %s", spec, listens, pod.HostAliases, log)
		} else if want && len(pod.SecurityContext.Sysctls) != 1 {
			t.Errorf("{%s}: the sysctls are %v", spec, pod.SecurityContext.Sysctls)
		}
	}
}

func TestOneContainerGetsTheProbe(t *testing.T) {
	const two = "containers: [{name: a}, {name: b}]"
	for _, c := range []struct{ input, container, want, log string }{
		{input: podWith("initContainers: [{name: init}], " + oneContainer), want: "app"},
		{input: podWith(two), want: "a", log: "first of several"},
		{input: podWith(two), container: "b", want: "b"},
		{input: strings.Replace(podWith(two), "name: p", "annotations: {kubectl.kubernetes.io/default-container: b}", 1), want: "b"},
		{input: podWith("automountServiceAccountToken: false, containers: [{name: a}, {name: b, " + tokenMount + "}]"), want: "b"},
		{input: podWith("initContainers: [{name: side, restartPolicy: Always}], " + oneContainer), container: "side", want: "side"},
		{input: podWith("containers: [{name: a, livenessProbe: {exec: {command: [ok]}}}, {name: b}]"), log: "its own liveness probe"},
		{input: podWith("restartPolicy: Never, " + oneContainer), want: "app"},
		{input: podWith(oneContainer) + "---\n" + podWith(oneContainer), want: "app", log: "several workloads"},
	} {
		pod, log := injected(t, c.input, expecting, func(o *Options) { o.Container = c.container })
		var got []string
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			if probe := container.LivenessProbe; probe != nil && probe.HTTPGet != nil && probe.HTTPGet.Path == "/livez" {
				got = append(got, container.Name)
			}
		}
		if strings.Join(got, " ") != c.want || !strings.Contains(log, c.log) || c.log == "" && strings.Contains(log, "WARN") {
			t.Errorf("%s: %q has the probe, want %q; log: %s", c.input, got, c.want, log)
		}
	}
	opts := defaults()
	opts.Expect, opts.Container = []string{"pods"}, "init"
	if _, err := Manifests([]byte(podWith("initContainers: [{name: init}], "+oneContainer)), opts); err == nil {
		t.Error("a plain init container got a probe")
	}
}

func TestResourcesFollowThePod(t *testing.T) {
	for _, c := range []struct {
		spec             string
		requests, limits map[string]string
		want             string
	}{
		{spec: oneContainer, want: "cpu 20m..0, memory 32Mi..448Mi"},
		{spec: "containers: [{name: a, resources: {limits: {cpu: 1}}}]", want: "cpu 20m..500m, memory 32Mi..448Mi"},
		{spec: "containers: [{name: a, resources: {requests: {cpu: 1000m}, limits: {cpu: 1, memory: 1Gi}}}]", want: "cpu 500m..500m, memory 448Mi..448Mi"},
		{spec: "resources: {limits: {memory: 100Mi}}, " + oneContainer, want: "cpu 0..0, memory 0..0"},
		{spec: oneContainer, requests: map[string]string{"memory": "1Gi"}, limits: map[string]string{"cpu": "10m"}, want: "cpu 10m..10m, memory 1Gi..1Gi"},
	} {
		pod, _ := injected(t, podWith(c.spec), func(o *Options) { o.Requests, o.Limits = c.requests, c.limits })
		r := pod.InitContainers[0].Resources
		if got := fmt.Sprintf("cpu %v..%v, memory %v..%v", r.Requests.Cpu(), r.Limits.Cpu(), r.Requests.Memory(), r.Limits.Memory()); got != c.want {
			t.Errorf("{%s}: got %s, want %s", c.spec, got, c.want)
		}
	}
}

func TestTheSidecarTakesThePodsUserUnlessThatIsRoot(t *testing.T) {
	for user, want := range map[string]*int64{"0": new(int64(imageUser)), "1000": nil, "null": nil} {
		pod, _ := injected(t, podWith("securityContext: {runAsUser: "+user+"}, "+oneContainer))
		if diff := cmp.Diff(want, pod.InitContainers[0].SecurityContext.RunAsUser); diff != "" {
			t.Errorf("under user %s:\n%s", user, diff)
		}
	}
}
