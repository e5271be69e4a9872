package install

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// tab returns what a program offers at the end of a line. No file may be offered
// beside that, and steadywatch may say nothing but cobra's line for debugging.
func (d *workspace) tab(program, line string) []string {
	d.Helper()
	p := d.command(program, strings.Split("__complete "+line, " ")...)
	words := strings.Split(strings.TrimSpace(p.Output()), "\n")
	if directive := words[len(words)-1]; directive != ":4" {
		d.Fatalf("%q: the directive is %q", line, directive)
	}
	if said := p.Stderr.String(); program != kubectl && strings.Count(said, "\n") > 1 {
		d.Fatalf("%q: it said: %s", line, said)
	}
	return words[:len(words)-1]
}

// offers tries again, since a busy machine may miss the time that a Tab allows.
func (d *workspace) offers(ask func() []string, want string) {
	d.Helper()
	rig.Await(d, func() error {
		if diff := cmp.Diff(strings.Fields(want), ask(), cmpopts.EquateEmpty()); diff != "" {
			return fmt.Errorf("offered (-want +got):\n%s", diff)
		}
		return nil
	})
}

func TestCompletionKnowsTheCluster(t *testing.T) {
	t.Parallel()
	d, other := newWorkspace(t), newWorkspace(t)
	d.create("second")
	other.create("elsewhere")
	plane.CreateNamespace(t, metav1.ObjectMeta{Name: "shop-" + d.namespace})

	gizmos, left, right, ownNodes := controlplane.NewCRD("Gizmo"), controlplane.NewCRD("Twin"), controlplane.NewCRD("Twin"), controlplane.NewCRD("Node")
	gizmos.ShortNames, gizmos.Group, left.Group, right.Group, ownNodes.Group = []string{"gzm"}, "a.example.com", "a.example.com", "b.example.com", "b.example.com"
	for _, crd := range []controlplane.CRD{gizmos, left, right, ownNodes} {
		plane.InstallCRD(t, crd)
	}
	gizmo := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "a.example.com/v1", "kind": "Gizmo", "metadata": map[string]any{"name": "gadget"}}}
	_, err := plane.Dynamic.Resource(gizmos.Resource()).Namespace(d.namespace).Create(t.Context(), gizmo, metav1.CreateOptions{})
	rig.Must(t, err)

	for line, want := range map[string]string{
		"follow giz":                "gizmos",
		"follow gz":                 "gzm",
		"follow gizmos.":            "gizmos.a.example.com",
		"follow twi":                "twins.a.example.com twins.b.example.com",
		"follow nodes":              "nodes nodes.b.example.com",
		"follow deplo":              "deployments",
		"follow pods,sv":            "pods,svc",
		"follow secrets,sec":        "",
		"proxy --expect=gz":         "gzm",
		"drill --resource gi":       "gizmos",
		"drill --resource gz":       "",
		"follow -n shop-":           "shop-" + d.namespace,
		"follow -n a,kube-s":        "a,kube-system",
		"proxy -n kube-s":           "kube-system",
		"drill -n kube-s":           "kube-system",
		"follow cm ":                "first second",
		"follow cm/s":               "cm/second",
		"follow cm,gzm ":            "first gadget second",
		"follow ns kube-s":          "kube-system",
		"follow cm -A elsew":        "elsewhere",
		"follow cm first ":          "",
		"follow nothing ":           "",
		"follow cm -l name=second ": "second",
		"follow cm --field-selector metadata.name=second ": "second",
		"follow cm -n " + other.namespace + " ":            "elsewhere first",
	} {
		t.Run(line, func(t *testing.T) {
			d := d.in(t)
			d.offers(func() []string { return d.tab(binary, line) }, want)
		})
	}

	t.Run("what kubectl says can be watched, and no more", func(t *testing.T) {
		d := d.in(t)
		plurals := func(names []string) []string {
			for i, name := range names {
				names[i], _, _ = strings.Cut(name, ".")
			}
			slices.Sort(names)
			return names
		}
		want := plurals(strings.Fields(d.command(kubectl, "api-resources", "--verbs=watch", "-o", "name").Output()))
		d.offers(func() []string { return plurals(d.tab(binary, "follow ")) }, strings.Join(want, " "))
	})
}

// in is the same workspace, for a subtest.
func (d workspace) in(t *testing.T) *workspace { //nolint:thelper // It cannot fail.
	d.T = t
	return &d
}

func TestCompletionOffersOnlyPlainWords(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	for _, name := range []string{"system:plain", "$(date)", "`date`", "a;b", "a b", "a\nb", "a\tb", "a\x1b[2J", "--flag", ":0", "a,b", "a=b", "_activeHelp_ hello"} {
		_, err := plane.Client.RbacV1().Roles(d.namespace).Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(t, err)
	}
	d.offers(func() []string { return d.tab(binary, "follow roles ") }, "system:plain")
}

func TestCompletionGivesUpQuietly(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*workspace){
		"refused":      func(d *workspace) { d.use(direct(), []string{"token: wrong"}) },
		"plugin hangs": func(d *workspace) { d.usePlugin(); d.write("hang", "") },
		"server is silent": func(d *workspace) {
			listener, err := new(net.ListenConfig).Listen(d.Context(), "tcp", "127.0.0.1:0")
			rig.Must(d, err)
			d.Cleanup(func() { _ = listener.Close() })
			d.use([]string{"server: https://" + listener.Addr().String()}, admin())
		},
	} {
		for line, want := range map[string]string{"follow cm,gizmos ": "", "follow -n ": "", "follow deplo": "deployments"} {
			t.Run(name+"/"+line, func(t *testing.T) {
				t.Parallel()
				d := newWorkspace(t)
				setUp(d)
				// Three seconds, and the rest for a busy machine. The best of several tries counts.
				d.offers(func() []string {
					began := time.Now()
					words := d.tab(binary, line)
					if took := time.Since(began); took > 10*time.Second {
						return []string{"took " + took.String()}
					}
					return words
				}, want)
			})
		}
	}
}

func TestCompletionInBash(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	d.setenv("PATH", searchPath(filepath.Dir(binary)))
	script := manual(inBash) + `
		# The one function that the script needs of the bash-completion package.
		_get_comp_words_by_ref() { words=("${COMP_WORDS[@]}") cword=$COMP_CWORD cur=${COMP_WORDS[COMP_CWORD]}; }
		COMP_WORDS=(steadywatch "$@") COMP_CWORD=$#
		[[ $(complete -p steadywatch) =~ -F\ ([^ ]+) ]] && "${BASH_REMATCH[1]}"
		echo "${COMPREPLY[@]}"`
	for line, want := range map[string]string{"follow pods,configm": `pods\,configmaps`, "follow cm ": "first", "fol": "follow"} {
		d.offers(func() []string {
			return strings.Fields(d.command("bash", append([]string{"-c", script, "bash"}, strings.Split(line, " ")...)...).Output())
		}, want)
	}
}
