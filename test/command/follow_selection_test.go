package command_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// Whatever kubectl takes, follow takes, and it names the same objects alike.
func TestSelectsAndNamesAsKubectl(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a", "b")
	run := func(args string) { command(t, kubectl, strings.Fields(args+" -n "+ns)...).Start().Exits(0) }
	run("create deployment a --image=none")
	crd := controlplane.NewCRD("Widget")
	cluster.InstallCRD(t, crd)
	_, err := cluster.Dynamic.Resource(crd.Resource()).Namespace(ns).Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": crd.Group + "/v1", "kind": "Widget", "metadata": map[string]any{"name": "w"},
	}}, metav1.CreateOptions{})
	rig.Must(t, err)

	for _, args := range []string{
		"configmaps", "configmap", "cm", "ConfigMap",
		"deploy", "deployments.apps", "deployments.v1.apps", "Deployment.apps",
		crd.Name(), "widgets.v1." + crd.Group,
		"cm,deploy", "cm,deploy a", "cm a", "cm/b",
		"cm -l app=b", "cm -l app!=b", "cm --field-selector metadata.name!=a",
		"cm,deploy --metadata-only",
		"ns " + ns, "clusterrole/system:discovery",
	} {
		t.Run(args, func(t *testing.T) {
			get := "get -o name -n " + ns + " " + strings.TrimSuffix(args, "--metadata-only")
			want := lines(command(t, kubectl, strings.Fields(get)...).Start().Exits(0).Stdout)
			if len(want) == 0 {
				t.Fatal("kubectl found nothing")
			}
			follow(t, args+" -o name --exit-on-sync -n "+ns).exitsQuietly(0).printed(want...)
		})
	}
}

func TestOneResourceSpelledTwiceIsFollowedOnce(t *testing.T) {
	t.Parallel()
	follow(t, "cm,configmaps -o name --exit-on-sync -n "+namespaceWith(t, "a")).exitsQuietly(0).printed("configmap/a")
}

func TestNamespaces(t *testing.T) {
	t.Parallel()
	one, two, empty := namespaceWith(t, "one"), namespaceWith(t, "two"), namespaceWith(t)
	create(t, one, one, "")
	create(t, two, one, "")

	config, err := clientcmd.LoadFromFile(cluster.Kubeconfig())
	rig.Must(t, err)
	config.Contexts[config.CurrentContext].Namespace = two
	inTwo := t.TempDir() + "/kubeconfig"
	rig.Must(t, clientcmd.WriteToFile(*config, inTwo))

	byName := "--namespace-selector=" + corev1.LabelMetadataName
	for name, tc := range map[string]struct {
		args []string
		want []string
	}{
		"the context's":           {[]string{"-l", "app in (one,two)", "--kubeconfig", inTwo}, []string{"configmap/two"}},
		"several":                 {[]string{"-l", "app in (one,two)", "-n", one, "-n", empty, "-n", two}, []string{"configmap/one", "configmap/two"}},
		"all, which overrides -n": {[]string{one, "-A", "-n", empty}, []string{"configmap/" + one, "configmap/" + one}},
		"selected":                {[]string{"-l", "app in (one,two)", byName + " in (" + one + "," + empty + ")"}, []string{"configmap/one"}},
		"none selected":           {[]string{byName + "=no-such-namespace"}, nil},
		"with no object":          {[]string{"-n", empty}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			follow(t, "cm -o name --exit-on-sync", tc.args...).exitsQuietly(0).printed(tc.want...)
		})
	}
}

func TestSelectorThatTheServerRefusesFailsAtOnce(t *testing.T) {
	t.Parallel()
	p := follow(t, "pods --field-selector spec.colour=red")
	p.Exits(1)
	p.Await(p.Stderr, `error: .*spec\.colour`)
	p.printed()
}
