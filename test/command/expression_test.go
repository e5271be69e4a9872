package command_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const judgedPod = `
metadata:
  name: judged
  labels: {app: web, tier: front}
  annotations: {home: "https://example.com:8443/a%20b?x=1&x=2", address: 10.1.2.3, version: 1.2.3, at: "2026-03-01T12:00:00Z"}
spec:
  containers:
  - name: app
    image: app:1.2.3
    args: [b, a, b]
    ports: [{name: http, containerPort: 80}, {containerPort: 443}]
    livenessProbe: {httpGet: {port: http}}
    resources: {limits: {cpu: 500m, memory: 2Gi}}
`

// policyConditions are by the first version of Kubernetes that accepts them in a new
// policy. APP is the container, and NOTES are the annotations.
var policyConditions = map[string][]string{
	"1.30": {
		`object != null && type(object) == map && object.kind == "Pod"`,
		`type(APP.livenessProbe.httpGet.port) == string`,
		`type(APP.ports[0].containerPort) == int && APP.ports[0].containerPort < 80.5`,
		`object.metadata.?labels.?team.orValue("") == "" && object.metadata.?gone == optional.none()`,
		`object.metadata.labels[?"app"].optMap(a, a + "!").value() == "web!"`,
		`has(object.metadata.labels.team)`,
		`object.gone == 1 || "app" in object.metadata.labels`,
		`object.gone != 1 && false`,
		`APP.ports.exists(p, p.name == "http") && APP.ports.exists_one(p, has(p.name))`,
		`object.metadata.labels == {"tier": "front", "app": "web"} && APP.args != ["a", "b", "b"]`,
		`quantity(APP.resources.limits.cpu).isGreaterThan(quantity("2"))`,
		`quantity(APP.resources.limits.memory) == quantity("2048Mi")`,
		`quantity(APP.resources.limits.memory).sub(1).asInteger() == 2147483647 && !isQuantity(APP.image)`,
		`quantity(APP.resources.limits.cpu).asApproximateFloat() == 0.5`,
		`APP.image.find("[0-9.]+$") == "1.2.3" && APP.image.find("z") == ""`,
		`APP.image.findAll("[0-9]*") == ["", "", "", "", "1", "2", "3"]`,
		`APP.image.findAll("[0-9]", 2) == ["1", "2"] && APP.image.findAll("p", 0) == []`,
		`APP.image.matches("^" + APP.name + ":") && !matches(APP.image, "^p")`,
		`APP.ports.map(p, int(p.containerPort)).sum() == 523`,
		`APP.ports.map(p, p.containerPort).max() == 443 && APP.args.min() == "a"`,
		`APP.args.isSorted()`,
		`APP.args.indexOf("a") == 1 && APP.args.lastIndexOf("b") == 2 && APP.image.indexOf("p", 2) == 2`,
		`APP.args.join("-").replace("b", "c", 1).split("-") == ["c", "a", "b"]`,
		`APP.image.substring(4).charAt(0) == "1" && APP.name.upperAscii() == " APP ".trim().upperAscii()`,
		`"%s".format([APP.args]) == '["b", "a", "b"]'`,
		`"%s".format([object.metadata.labels]) == '{"app":"web", "tier":"front"}'`,
		`"%.2f".format([1234.567]) == "1,234.57"`,
		`"%e".format([1234.5]) == "1.234500e+03"`,
		`"%x".format([APP.name]) == "617070" && strings.quote(APP.name) == '"app"'`,
		`sets.equivalent(APP.args, ["a", "b"]) && !sets.intersects(APP.args, ["c"])`,
		`url(NOTES.home).getHost() == "example.com:8443" && url(NOTES.home).getEscapedPath() == "/a%20b"`,
		`url(NOTES.home).getQuery() == {"x": ["1", "2"]} && !isURL(APP.name)`,
		`timestamp(NOTES.at) + duration("12h") > timestamp("2026-03-01T23:00:00Z") && NOTES.at < "2027"`,
		`timestamp(NOTES.at).getHours() == 12 && timestamp(NOTES.at).getHours("+02:00") == 14`,
		`duration("90m").getHours() == 1 && size(bytes(APP.name)) == 3 && APP.name < "b"`,
	},
	"1.31": {
		`cidr("10.0.0.0/8").containsIP(NOTES.address) && ip(NOTES.address).family() == 4`,
		`ip(NOTES.address).isLoopback() || !ip.isCanonical(NOTES.address)`,
		`string(cidr("10.1.2.3/8").masked()) == "10.0.0.0/8" && type(ip(NOTES.address)) == net.IP`,
	},
	"1.32": {
		`format.dns1123Label().validate(APP.name).hasValue()`,
		`format.named("dns1123Label").value().validate(APP.image).hasValue()`,
	},
	"1.33": {
		`APP.args.all(i, a, (i == 1) == (a == "a")) && object.metadata.labels.exists(k, v, k == "app" && v == "web")`,
		`APP.ports.transformList(i, p, p.containerPort + i) == [80, 444]`,
		`object.metadata.labels.transformMapEntry(k, v, {v: k}).web == "app"`,
	},
	"1.34": {
		`semver(NOTES.version).isLessThan(semver("1.10.0")) && semver("v1.2", true).minor() == 2`,
		`isSemver(APP.image)`,
	},
	"1.35": {
		`APP.args.distinct().sort() == ["a", "b"] && APP.args.slice(0, 2).reverse() == ["a", "b"]`,
		`APP.ports.sortBy(p, -p.containerPort)[0].containerPort == 443 && [lists.range(2), [2]].flatten() == [0, 1, 2]`,
	},
}

func TestConditionsMeanWhatTheyDoInAnAdmissionPolicy(t *testing.T) {
	t.Parallel()
	if controlplane.Before("1.30") {
		t.Skip("the server has no ValidatingAdmissionPolicy")
	}
	spell := strings.NewReplacer("APP.", "object.spec.containers[0].", "NOTES.", "object.metadata.annotations.")
	var conditions []string
	for since, some := range policyConditions {
		for _, condition := range some {
			if !controlplane.Before(since) {
				conditions = append(conditions, spell.Replace(condition))
			}
		}
	}
	ns := cluster.Namespace(t)
	var pod corev1.Pod
	rig.Must(t, yaml.Unmarshal([]byte(judgedPod), &pod))
	trueOnes := serverFindsTrue(t, ns, &pod, conditions)
	_, err := cluster.Client.CoreV1().Pods(ns).Create(t.Context(), &pod, metav1.CreateOptions{})
	rig.Must(t, err)

	for _, flag := range []string{"--when", "--filter"} {
		printsPod := func(conditions ...string) bool {
			var args []string
			for _, condition := range conditions {
				args = append(args, flag, condition)
			}
			return follow(t, "pods -o name --exit-on-sync -n "+ns, args...).exitsQuietly(0).Stdout.String() != ""
		}
		if !printsPod(trueOnes...) {
			t.Errorf("%s finds these false: %q", flag, slices.DeleteFunc(slices.Clone(trueOnes), func(c string) bool { return printsPod(c) }))
		}
	}
}

// serverFindsTrue returns each condition or its negation, whichever a policy finds true of pod.
func serverFindsTrue(t *testing.T, ns string, pod *corev1.Pod, conditions []string) (trueOnes []string) {
	t.Helper()
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: ns}}
	policy.Spec.MatchConstraints = &admissionv1.MatchResources{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: ns}},
		ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}}},
	}
	var claims []string
	for _, condition := range conditions {
		claims = append(claims, condition, "!("+condition+")")
	}
	for i, claim := range claims {
		policy.Spec.Validations = append(policy.Spec.Validations, admissionv1.Validation{Expression: "!(" + claim + ")", Message: fmt.Sprintf("<%d>", i)})
	}
	policies := cluster.Client.AdmissionregistrationV1()
	_, err := policies.ValidatingAdmissionPolicies().Create(t.Context(), policy, metav1.CreateOptions{})
	rig.Must(t, err)
	_, err = policies.ValidatingAdmissionPolicyBindings().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: policy.ObjectMeta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: ns, ValidationActions: []admissionv1.ValidationAction{admissionv1.Warn}},
	}, metav1.CreateOptions{})
	rig.Must(t, err)

	var warned warnings
	cfg := cluster.Config()
	cfg.WarningHandler, cfg.WarningHandlerWithContext = &warned, nil
	client, err := kubernetes.NewForConfig(cfg)
	rig.Must(t, err)
	rig.Await(t, func() error {
		if _, err := client.CoreV1().Pods(ns).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
			return err
		}
		if warned.Len() == 0 {
			return errors.New("the policy is not in force yet")
		}
		return nil
	})
	for i, claim := range claims {
		if strings.Contains(warned.String(), fmt.Sprintf("<%d>", i)) {
			trueOnes = append(trueOnes, claim)
		}
	}
	if len(trueOnes) != len(conditions) {
		t.Fatalf("the server decided %d of %d conditions:\n%s", len(trueOnes), len(conditions), &warned)
	}
	return trueOnes
}

type warnings struct{ strings.Builder }

func (w *warnings) HandleWarningHeader(_ int, _, text string) { fmt.Fprintln(w, text) }
