package command_test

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

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// decodeAll reads a stream of JSON values.
func decodeAll[T any](t *testing.T, s *testkit.Log) (values []T) {
	t.Helper()
	for d := json.NewDecoder(strings.NewReader(s.String())); d.More(); {
		var v T
		rig.Must(t, d.Decode(&v))
		values = append(values, v)
	}
	return values
}

func TestJSONIsASupersetOfKubectls(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a")
	theirs := command(t, kubectl, "get", "cm", "-n", ns, "-w", "--output-watch-events", "--show-managed-fields", "-o", "json").Start()
	ours := follow(t, "cm -o json --exit-after 4 --request-timeout 1ms -n "+ns)
	theirs.Await(theirs.Stdout, "ADDED")
	ours.Await(ours.Stdout, "ADDED")
	create(t, ns, "b", "<é>\n\x1b")
	update(t, ns, "a", "2")
	remove(t, ns, "b")
	theirs.Await(theirs.Stdout, `DELETED.*\n`)
	ours.exitsQuietly(0)

	type event = map[string]any
	got := decodeAll[event](t, ours.Stdout)
	if len(got) != len(lines(ours.Stdout)) {
		t.Errorf("%d events on %d lines", len(got), len(lines(ours.Stdout)))
	}
	want := decodeAll[event](t, theirs.Stdout)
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
			p.Await(p.Stdout, "SYNCED")
			update(t, ns, "a", "2")
			events := decodeAll[struct {
				Type, Namespace   string
				Object, OldObject *corev1.ConfigMap
			}](t, p.exitsQuietly(0).Stdout)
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
	rig.Must(t, err)
	// A Role's name may hold anything but a slash and a percent sign.
	_, err = cluster.Client.RbacV1().Roles(ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "a\x1b[2J\nb"}}, metav1.CreateOptions{})
	rig.Must(t, err)

	p := follow(t, "secrets,roles -v --exit-after 3 -n "+ns)
	p.Await(p.Stdout, `ADDED \(initial\) +secrets +login\n`)
	p.Await(p.Stdout, `ADDED \(initial\) +roles.rbac.authorization.k8s.io +a\\x1b\[2J\\nb\n`)
	rig.Must(t, cluster.Client.CoreV1().Secrets(ns).Delete(t.Context(), "login", metav1.DeleteOptions{}))
	p.Exits(0).Await(p.Stdout, `DELETED +secrets +login\n`)
	for _, hidden := range []string{value, base64.StdEncoding.EncodeToString([]byte(value)), "\x1b", cluster.Config().BearerToken} {
		if strings.Contains(p.Stdout.String()+p.Stderr.String(), hidden) {
			t.Errorf("it printed %q", hidden)
		}
	}
}

func TestRunsAsAKubectlPlugin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rig.Must(t, os.Symlink(executable, filepath.Join(dir, "kubectl-steadywatch")))
	plugin := func(args string) *process {
		return &process{command(t, kubectl, strings.Fields("steadywatch "+args)...).Env("PATH=" + dir).Start(), t}
	}
	plugin("follow cm -o name --exit-on-sync -n " + namespaceWith(t, "a")).exitsQuietly(0).printed("configmap/a")
	help := plugin("follow --help").Exits(0)
	help.Await(help.Stdout, `Usage:\n  kubectl steadywatch follow RESOURCE`)
}
