package command_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	addedCount      = `steadywatch_events_total\{.*type="ADDED".*\}`
	deadLetterCount = `steadywatch_dead_letters_total\{resource="configmaps",watcher="follow"\}`
)

func TestOnlyWhatTheReceiverRefusesIsSetAsideAndCountedSo(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a")
	var requests atomic.Int32
	j.follow("--max-attempts 1 --dead-letter dead --webhook", receiver(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case requests.Add(1)%3 != 0:
			w.WriteHeader(http.StatusTooManyRequests)
		case nameIn(r) == "bad":
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	j.await(j.get, "/metrics", addedCount+" 1\n")
	testkit.Equal(t, j.metric(deadLetterCount), 0)
	j.create("bad")
	j.remove("a")
	j.await(j.get, "/metrics", `steadywatch_events_total\{.*type="DELETED".*\} 1\n`)
	testkit.Equal(t, j.metric(addedCount), 1)
	testkit.Equal(t, j.metric(deadLetterCount), 1)
	j.await(j.read, "dead", `\A.*"name":"bad".*400 Bad Request.*\n\z`)
}

func TestABatchCountsOnceItIsAccepted(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a", "bad", "c")
	j.follow("--batch 100ms --max-attempts 2 --dead-letter dead --exec", `test -e up || exit 75; ! grep -q '"name":"bad"'`)
	j.await(j.get, "/metrics", `steadywatch_handler_retries_total\{.*\} ([6-9]|\d\d)`)
	testkit.Equal(t, j.metric(addedCount)+j.metric(deadLetterCount), 0)
	j.write("up", "")
	j.await(j.get, "/metrics", addedCount+" 2\n")
	testkit.Equal(t, j.metric(deadLetterCount), 1)
}

func TestTwoJobsShareAStreamAndEachDropsItsOwnRepeats(t *testing.T) {
	t.Parallel()
	j, bed := newSinkJob(t, cluster, "a"), natsbed.Start(t, 1)
	for _, flags := range []string{"", "--nats-prefix steadywatch.b", "-l !absent", "--max-silence 9s", "--state state -l !absent"} {
		j.follow("--exit-on-sync --nats " + bed.URL() + " " + flags).succeeds()
	}
	changes, ids := map[string]bool{}, map[string]bool{}
	all := messages(t, streamOf(t, bed.JetStream(), "STEADYWATCH"))
	for _, m := range all {
		var e struct{ ID string }
		rig.Must(t, json.Unmarshal(m.Data, &e))
		changes[e.ID], ids[m.Header.Get(jetstream.MsgIDHeader)] = true, true
	}
	testkit.Equal(t, fmt.Sprint(len(all), len(ids), len(changes)), "3 3 1")
}

func TestTwoJobsShareAReceiver(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a")
	got := j.open("got")
	url := receiver(t, func(_ http.ResponseWriter, r *http.Request) {
		testkit.Equal(t, r.Header.Get("Ce-Id"), r.Header.Get("Webhook-Id"))
		fmt.Fprintln(got, r.Header.Get("Ce-Id"))
	})
	for _, flags := range []string{"", "--webhook-header Authorization:new --webhook-timeout 9s", "--filter type!='DELETED'"} {
		j.follow("--exit-on-sync --webhook " + url + " " + flags).succeeds()
	}
	ids := j.await(j.read, "got", `\A(\w{32})\n(\w{32})\n(\w{32})\n\z`)
	testkit.Equal(t, ids[1], ids[2])
	testkit.Equal(t, ids[1] == ids[3], false)
}

func TestAnyNameThatTheServerTakesPassesEachSink(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster)
	names := []string{strings.Repeat("x", 66_000), strings.Repeat("y", 200_000), "a\x00b\r\nc: $(d)"}
	for _, name := range names {
		_, err := j.plane.Client.RbacV1().Roles(j.ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(t, err)
	}
	got := j.open("webhook")
	url := receiver(t, func(w http.ResponseWriter, r *http.Request) {
		if len(r.Header.Get("Ce-Subject")) > 4<<10 {
			w.WriteHeader(http.StatusRequestHeaderFieldsTooLarge)
			return
		}
		_, _ = got.ReadFrom(r.Body)
	})
	for file, flags := range map[string][]string{
		"exec":    {"--exec", "cat >>exec"},
		"webhook": {"--webhook", url},
		"dead":    {"--exec", "false", "--max-attempts", "1", "--dead-letter", "dead"},
	} {
		args := append([]string{"follow", "roles", "-n", j.ns, "--exit-on-sync", "--kubeconfig", j.plane.Kubeconfig()}, flags...)
		p := rig.Command(t, executable, args...).In(j.dir).Start().Exits(0)
		testkit.Equal(t, len(p.Stderr.String()) < 8<<10, true)
		seen := map[string]bool{}
		for lines := json.NewDecoder(strings.NewReader(j.read(file))); lines.More(); {
			var e struct{ Object rbacv1.Role }
			rig.Must(t, lines.Decode(&e))
			seen[e.Object.Name] = true
		}
		for _, name := range names {
			if !seen[name] {
				t.Errorf("%s lacks %.20q", file, name)
			}
		}
	}
}
