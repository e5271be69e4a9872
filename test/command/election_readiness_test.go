//go:build unix

package command_test

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A rollout has a working leader, beside which new replicas start.
type rollout struct {
	*testing.T
	ns string
}

func newRollout(t *testing.T, leaderFlags ...string) rollout {
	t.Helper()
	t.Parallel()
	r := rollout{t, cluster.Namespace(t)}
	settle(t, startReplica(t, r.ns, leaderFlags...))
	return r
}

func (r rollout) standby(line string, more ...string) *rig.Process {
	r.Helper()
	if !slices.Contains(more, "--state") {
		more = append(more, "--state", "none")
	}
	return follow(r.T, line+" --max-silence 6s --leader-elect "+r.ns+"/follow"+listen, more...).Process
}

// user may use the Lease, and nothing else.
func (r rollout) user() (_ *controlplane.User, flag string) {
	r.Helper()
	user := cluster.User(r)
	user.Grant(r, r.ns, coordinationv1.Resource("leases"), "get", "update")
	return user, kubeconfigFlag(r.T, user.Config(r))
}

// refuses waits for a cause, and fails if the standby is ready even once before.
func (r rollout) refuses(standby *rig.Process, cause string) {
	r.Helper()
	rig.Await(r, func() error {
		code, body := standby.Get("/readyz")
		if code != http.StatusServiceUnavailable {
			r.Fatalf("the standby is ready, and should say %q", cause)
		}
		if !strings.Contains(body, cause) {
			return fmt.Errorf("want %q, got:\n%s", cause, body)
		}
		return nil
	})
	standby.Answers("/livez", http.StatusOK, "ok")
}

func becomesReady(standby *rig.Process) { standby.Answers("/readyz", http.StatusOK, "ok") }

func TestStandbyNeedsEveryRight(t *testing.T) {
	r := newRollout(t)
	other, user := cluster.Namespace(t), cluster.User(t)
	leases, configMaps := coordinationv1.Resource("leases"), corev1.Resource("configmaps")
	user.Grant(t, r.ns, leases, "get")
	user.Grant(t, r.ns, configMaps, "list", "watch")
	standby := r.standby("configmaps,nodes -n "+r.ns+" -n "+other, kubeconfigFlag(t, user.Config(t)))

	r.refuses(standby, `cannot update resource "leases"`)
	standby.Await(standby.Stderr, "standby could not take over")
	user.Grant(t, r.ns, leases, "update")
	r.refuses(standby, `list configmaps in "`+other+`": forbidden`)
	user.Grant(t, other, configMaps, "list")
	r.refuses(standby, `watch configmaps in "`+other+`": forbidden`)
	revoke := user.Grant(t, other, configMaps, "watch")
	r.refuses(standby, `list nodes: forbidden`)
	user.Grant(t, "", corev1.Resource("nodes"), "list", "watch")
	becomesReady(standby)
	standby.Await(standby.Stderr, "standby check passes again")

	revoke()
	standby.Answers("/readyz", http.StatusServiceUnavailable, "cannot watch")
	standby.Answers("/statusz", http.StatusOK, `"ready": false`)
}

func TestStandbyNeedsRightsInEverySelectedNamespace(t *testing.T) {
	r := newRollout(t)
	user, flag := r.user()
	selected := func() string {
		return cluster.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{"rollout": r.ns}})
	}
	first := selected()
	standby := r.standby("configmaps --namespace-selector rollout="+r.ns, flag)
	r.refuses(standby, "list namespaces: forbidden")
	user.Grant(t, "", corev1.Resource("namespaces"), "list")
	r.refuses(standby, "watch namespaces: forbidden")
	user.Grant(t, "", corev1.Resource("namespaces"), "watch")
	r.refuses(standby, `list configmaps in "`+first)
	user.Grant(t, first, corev1.Resource("configmaps"), "list", "watch")
	becomesReady(standby)
	standby.Answers("/readyz", http.StatusServiceUnavailable, `list configmaps in "`+selected())
}

func TestStandbyNeedsOnlyTheRightsOfItsSelection(t *testing.T) {
	r := newRollout(t)
	user, flag := r.user()
	rbac, meta := cluster.Client.RbacV1(), metav1.ObjectMeta{Name: "one-name"}
	_, err := rbac.Roles(r.ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"tls"}, Verbs: []string{"list", "watch"}},
	}}, metav1.CreateOptions{})
	rig.Must(t, err)
	_, err = rbac.RoleBindings(r.ns).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user.Name}},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	becomesReady(r.standby("secret/tls -n "+r.ns, flag))
}

func TestStandbyNeedsWhatTheServerCanServe(t *testing.T) {
	r := newRollout(t)
	r.refuses(r.standby("configmaps --field-selector spec.nothing=1"), "bad request (400)")
	r.refuses(r.standby("componentstatuses"), "cannot be watched")

	crd := controlplane.NewCRD("Widget")
	standby := r.standby(crd.Name())
	r.refuses(standby, "the server has no resource")
	cluster.InstallCRD(t, crd)
	becomesReady(standby)
}

func TestStandbyNeedsTheLeadersDirectory(t *testing.T) {
	shared, stale := t.TempDir(), t.TempDir()
	r := newRollout(t, "--state", shared)
	follow(t, "configmaps --exit-on-sync -n "+r.ns, "--state", stale).Exits(0)
	absent := filepath.Join(t.TempDir(), "absent")
	for _, own := range []string{absent, stale} {
		r.refuses(r.standby("configmaps", "--state", own), "a takeover would miss deletions")
	}
	if _, err := os.Stat(absent); !os.IsNotExist(err) {
		t.Errorf("the standby has made its directory: %v", err)
	}
	becomesReady(r.standby("configmaps", "--state", shared))
}

func TestStandbyNeedsToLogInToNATS(t *testing.T) {
	r := newRollout(t)
	bed := natsbed.Start(t, 1, func(o *server.Options) { o.Authorization = "right" })
	as := func(token string) string { return strings.Replace(bed.URL(), "//", "//"+token+"@", 1) }
	r.refuses(r.standby("configmaps", "--state", as("wrong")+"/job"), "Authorization Violation")
	r.refuses(r.standby("configmaps", "--nats", as("wrong")), "Authorization Violation")

	standby := r.standby("configmaps", "--nats", as("right"), "--state", as("right")+"/job")
	becomesReady(standby)
	js := bed.JetStream(nats.Token("right"))
	for name := range js.StreamNames(t.Context()).Name() {
		t.Errorf("the standby has created the stream %s", name)
	}
	for name, cause := range map[string]string{streamName: "takes no subject under steadywatch", "STEADYWATCH_STATE_job": "the state cannot be used"} {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{"other." + name}})
		rig.Must(t, err)
		standby.Answers("/readyz", http.StatusServiceUnavailable, cause)
	}
}

func TestStandbyNeedsToReachItsWebhook(t *testing.T) {
	r := newRollout(t)
	var requests atomic.Int64
	receiver := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	receiver.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	receiver.StartTLS()
	defer receiver.Close()
	hook := "configmaps --webhook " + receiver.URL + "/secret"
	r.refuses(r.standby(hook), "unknown authority")

	hook += " --webhook-ca-file " + save(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: receiver.Certificate().Raw}))
	r.refuses(r.standby(hook+" --max-attempts 1", "--dead-letter", filepath.Join(t.TempDir(), "absent", "dead")), "--dead-letter")
	becomesReady(r.standby(hook))
	testkit.Equal(t, requests.Load(), 0)
}

func TestStandbyCostsNoMoreThanAnIdleLeader(t *testing.T) {
	r := newRollout(t)
	path, flag := startProxy(t)
	began := time.Now()
	standby := r.standby("configmaps -l app=rare -n "+r.ns, flag)
	becomesReady(standby)
	for range 100 {
		becomesReady(standby)
	}
	requests := slices.DeleteFunc(path.Requests(), func(r faults.Request) bool { return r.Resource.Resource != "configmaps" })
	if most := 2 + 2*int(time.Since(began)/(6*time.Second)); len(requests) < 2 || len(requests) > most {
		t.Errorf("%d requests, want 2 to %d", len(requests), most)
	}
	for _, request := range requests {
		if q := request.Query; request.Verb == faults.VerbList && (q.Get("limit") != "1" || q.Has("labelSelector")) || request.Verb == faults.VerbWatch && q.Get("resourceVersion") == "" {
			t.Errorf("the server may have to read every object for %s?%s", request.Path, q.Encode())
		}
	}
}
