package cli_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// decodeAll reads a stream of JSON values.
func decodeAll[T any](t *testing.T, s *transcript) (values []T) {
	t.Helper()
	for d := json.NewDecoder(strings.NewReader(s.String())); d.More(); {
		var v T
		must(t, d.Decode(&v))
		values = append(values, v)
	}
	return values
}

func TestJSONIsASupersetOfKubectls(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a")
	theirs := command(t, kubectl, "get", "cm", "-n", ns, "-w", "--output-watch-events", "--show-managed-fields", "-o", "json").start()
	ours := follow(t, "cm -o json --exit-after 4 --request-timeout 1ms -n "+ns)
	theirs.await(&theirs.stdout, "ADDED")
	ours.await(&ours.stdout, "ADDED")
	create(t, ns, "b", "<é>\n\x1b")
	update(t, ns, "a", "2")
	remove(t, ns, "b")
	theirs.await(&theirs.stdout, `DELETED.*\n`)
	ours.exits(0).quietly()

	type event = map[string]any
	got := decodeAll[event](t, &ours.stdout)
	if len(got) != len(ours.stdout.lines()) {
		t.Errorf("%d events on %d lines", len(got), len(ours.stdout.lines()))
	}
	want := decodeAll[event](t, &theirs.stdout)
	for i, e := range want[:min(len(want), len(got))] {
		e["id"], e["resource"], e["initial"], e["inferred"] = fmt.Sprintf("%32.32s", got[i]["id"]), "configmaps", i == 0, false
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-kubectl +steadywatch:\n%s", diff)
	}
}

func TestWhatAnEventHolds(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"":                               "a 2, no old",
		"--keep-objects":                 "a 2, a 1",
		"--metadata-only":                "a , no old",
		"--metadata-only --keep-objects": "a , a ",
	} {
		t.Run(flags, func(t *testing.T) {
			ns := namespaceWith(t, "a")
			p := follow(t, "cm -o json --skip-existing --show-synced --exit-after 1 -n "+ns+" "+flags)
			p.await(&p.stdout, "SYNCED")
			update(t, ns, "a", "2")
			events := decodeAll[struct {
				Type, Namespace   string
				Object, OldObject *corev1.ConfigMap
			}](t, &p.exits(0).quietly().stdout)
			if len(events) != 2 || events[0].Namespace != ns || events[0].Object != nil || events[1].Type != "MODIFIED" {
				t.Fatal("want a SYNCED for the namespace, then a MODIFIED")
			}
			describe := func(c *corev1.ConfigMap) string {
				if c == nil {
					return "no old"
				}
				return c.Name + " " + c.Data["key"]
			}
			if got := describe(events[1].Object) + ", " + describe(events[1].OldObject); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestTableIsSafeToLookAt(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t)
	const value = "hunter2"
	_, err := cluster.Client.CoreV1().Secrets(ns).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "login", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: value}},
		StringData: map[string]string{"password": value},
	}, metav1.CreateOptions{})
	must(t, err)
	// A Role's name may hold anything but a slash and a percent sign.
	_, err = cluster.Client.RbacV1().Roles(ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "a\x1b[2J\nb"}}, metav1.CreateOptions{})
	must(t, err)

	p := follow(t, "secrets,roles -v --exit-after 3 -n "+ns)
	p.await(&p.stdout, `ADDED \(initial\) +secrets +login\n`)
	p.await(&p.stdout, `ADDED \(initial\) +roles.rbac.authorization.k8s.io +a\\x1b\[2J\\nb\n`)
	must(t, cluster.Client.CoreV1().Secrets(ns).Delete(t.Context(), "login", metav1.DeleteOptions{}))
	p.exits(0).await(&p.stdout, `DELETED +secrets +login\n`)
	for _, hidden := range []string{value, base64.StdEncoding.EncodeToString([]byte(value)), "\x1b", cluster.Config().BearerToken} {
		if strings.Contains(p.stdout.String()+p.stderr.String(), hidden) {
			t.Errorf("it printed %q", hidden)
		}
	}
}

func TestRunsAsAKubectlPlugin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.Symlink(binary, filepath.Join(dir, "kubectl-steadywatch")))
	plugin := func(args string) *process {
		p := command(t, kubectl, strings.Fields("steadywatch "+args)...)
		p.cmd.Env = append(p.cmd.Env, "PATH="+dir)
		return p.start().exits(0)
	}
	plugin("follow cm -o name --exit-on-sync -n " + namespaceWith(t, "a")).printed("configmap/a")
	help := plugin("follow --help")
	help.await(&help.stdout, `Usage:\n  kubectl steadywatch follow RESOURCE`)
}
