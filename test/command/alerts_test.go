//go:build unix

package command_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/metrics"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

// alertPlays has, for each alert of deploy/alerts.yaml, the failures that must make it fire.
// Each play also sees it go silent.
var alertPlays = map[string]struct {
	speed time.Duration // of the rule's clock
	plays []func(alertTrial)
}{
	"SteadywatchDown":             {60, plays(frozenProcess)},
	"SteadywatchNotLive":          {60, plays(serverOutage)},
	"SteadywatchNoLeader":         {60, plays(clusterWithoutLeader)},
	"SteadywatchStandbyNotReady":  {60, plays(standbyWithoutRights)},
	"SteadywatchAuditRepaired":    {300, plays(repairBeforeAnyScrape, repairInATermThatEnded)},
	"SteadywatchAuditFailing":     {180, plays(refusedLists)},
	"SteadywatchEventSetAside":    {300, plays(setAsideBeforeAnyScrape)},
	"SteadywatchBodyOmitted":      {300, plays(omittedBeforeAnyScrape)},
	"SteadywatchExpressionFailed": {300, plays(failedBeforeAnyScrape)},
	"SteadywatchRollback":         {300, plays(restoreBeforeEachStart)},
	"SteadywatchGap":              {300, plays(gapBeforeAnyScrape)},
	"SteadywatchStalling":         {72, plays(stallingPath)},
	"SteadywatchWatchAbandoned":   {300, plays(abandonedBeforeAnyScrape)},
	"SteadywatchUnprotected":      {300, plays(noRequest)},
	"SteadywatchHandlerSaturated": {60, plays(temporaryCommand("sleep 1"), temporaryCommand("sleep 3", "--batch", "10ms"))},
	"SteadywatchStoreSaturated":   {60, plays(slowStore)},
	"SteadywatchHandlerFailing":   {60, plays(temporaryCommand("false", "--max-silence", "2s"))},
}

func plays(all ...func(alertTrial)) []func(alertTrial) { return all }

func TestAlerts(t *testing.T) {
	t.Parallel()
	text, rules := documentedRules(t)
	var fast []alertRule
	for _, rule := range rules {
		if alertPlays[rule.Alert].plays == nil {
			t.Fatalf("deploy/alerts.yaml has the alert %s, and alertPlays has nothing that makes it fire", rule.Alert)
		}
		fast = append(fast, rule.faster(t, alertPlays[rule.Alert].speed))
	}
	testkit.Equal(t, len(rules), len(alertPlays))

	server := startPrometheus(t, text, fast)
	run := func(name string, rule alertRule, play func(alertTrial)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(alertTrial{t, server, rule})
		})
	}
	run("healthy", alertRule{Alert: ".+"}, healthyReplicas)
	for i, rule := range rules {
		for n, play := range alertPlays[rule.Alert].plays {
			run(fmt.Sprint(rule.Alert, n+1), fast[i], play)
		}
	}
}

func TestManualListsTheMetricsOfALeaderAndAProxy(t *testing.T) {
	t.Parallel()
	names := func(pattern, text string) (all []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, match[1]+" "+match[2])
		}
		return slices.Compact(slices.Sorted(slices.Values(all)))
	}
	p := startReplica(t, cluster.Namespace(t))
	settle(t, p)
	_, exposed := p.Get("/metrics")
	proxy, _ := sidecar(t, "--listen=127.0.0.1:0")
	_, ofProxy := proxy.Get("/metrics")
	exposed += ofProxy
	documented := names("(?m)^\\| `(steadywatch_\\w+)` \\| (\\w+)", testkit.Read(t, "../../docs/reference/metrics-and-logs.md"))
	if diff := cmp.Diff(documented, names(`# TYPE (steadywatch_\w+) (\w+)`, exposed)); diff != "" || documented == nil {
		t.Errorf("metrics (-documented +exposed):\n%s", diff)
	}
}

// changingTarget returns ConfigMaps that keep changing until the test ends.
func changingTarget(t *testing.T) rig.Target {
	t.Helper()
	target := rig.NewTarget(t, cluster, rig.ConfigMaps)
	writer := rig.NewWriter(cluster, target)
	rig.Must(t, writer.Seed(t.Context()))
	stop := writer.Churn(t.Context(), 400*time.Millisecond)
	t.Cleanup(func() { _ = stop() }) // It ends with the test's context.
	return target
}

func healthyReplicas(a alertTrial) {
	ns, state := changingTarget(a.T).Namespace, a.TempDir()
	first, second := startReplica(a.T, ns, "--state", state), startReplica(a.T, ns, "--state", state)
	settle(a.T, first, second)
	a.scrape("first", first.Listening())
	a.scrape("second", second.Listening())
	a.isSilent()
	// A busy machine may miss a scrape, which only the rules with "for" would mind.
	if fired := a.prometheus.query(a.T, `last_over_time(ALERTS{job=%q,alertstate="firing",alertname!~"Fast.*"}[1h])`, a.Name()); fired != nil {
		a.Errorf("these have fired: %v", fired)
	}
}

func frozenProcess(a alertTrial) {
	p := follow(a.T, "configmaps -n "+cluster.Namespace(a)+listen)
	a.scrape("only", p.Listening())
	a.isSilent()
	p.Signal(syscall.SIGSTOP)
	a.fires()
	p.Signal(syscall.SIGCONT)
	a.isSilent()
}

// throughFault runs a follower that meets a fault for a while.
func throughFault(a alertTrial, fault faults.Fault, rules ...faults.Rule) {
	path, flag := startProxy(a.T)
	p := follow(a.T, "configmaps --max-silence 2s --audit-every 1s -n "+cluster.Namespace(a)+listen, flag)
	a.scrape("only", p.Listening())
	a.isSilent()
	injection := path.Inject(fault, rules...)
	a.fires(`resource="configmaps"`)
	injection.Lift()
	a.isSilent()
}

func serverOutage(a alertTrial) { throughFault(a, faults.Status(http.StatusServiceUnavailable)) }
func refusedLists(a alertTrial) {
	throughFault(a, faults.Status(http.StatusInternalServerError), faults.Lists(), faults.StreamingLists())
}
func stallingPath(a alertTrial) { throughFault(a, faults.Stall(), faults.Watches()) }

// To Prometheus, a standby under another cluster's label is a cluster with the same
// Lease and no leader.
func clusterWithoutLeader(a alertTrial) {
	ns := cluster.Namespace(a)
	first := startReplica(a.T, ns)
	settle(a.T, first)
	second, third := startReplica(a.T, ns), startReplica(a.T, ns)
	settle(a.T, first, second, third)
	a.scrape("first", first.Listening(), map[string]string{"cluster": "east", "node": "a"})
	a.scrape("second", second.Listening(), map[string]string{"cluster": "east", "node": "b"})
	a.isSilent()
	a.scrape("third", third.Listening(), map[string]string{"cluster": "west"})
	a.fires(`cluster="west"`)

	second.Kill()
	first.Signal(syscall.SIGTERM).Exits(0)
	a.fires(`cluster="east"`) // All its replicas have gone, and the other has a leader now.
}

func standbyWithoutRights(a alertTrial) {
	ns, user := cluster.Namespace(a), cluster.User(a)
	settle(a.T, startReplica(a.T, ns))
	user.Grant(a, ns, coordinationv1.Resource("leases"), "get", "update")
	a.scrape("standby", startReplica(a.T, ns, kubeconfigFlag(a.T, user.Config(a))).Listening())
	a.fires()
	user.Grant(a, ns, corev1.Resource("configmaps"), "list", "watch")
	a.isSilent()
}

// repaired returns a leader whose audit has repaired a lost event.
func repaired(t *testing.T) (*rig.Process, *rig.Proxy) {
	t.Helper()
	ns := cluster.Namespace(t)
	path, flag := startProxy(t)
	p := startReplica(t, ns, append([]string{flag, "--audit-every", "1s", "--max-silence", "4s"}, shortDurations...)...)
	settle(t, p)
	dropping := path.Inject(faults.DropEvents())
	for i := 0; len(p.Stderr.Lines("audit found differences")) == 0; i++ {
		if i == 60 {
			t.Fatal("no audit has found the lost events")
		}
		create(t, ns, fmt.Sprint("lost-", i), "1")
		time.Sleep(time.Second)
	}
	dropping.Lift()
	return p, path
}

func repairBeforeAnyScrape(a alertTrial) {
	p, _ := repaired(a.T)
	a.firesOnceFor(p, "audit found differences")
}

func repairInATermThatEnded(a alertTrial) {
	p, path := repaired(a.T)
	path.Inject(faults.Status(http.StatusServiceUnavailable))
	a.firesOnceFor(p, "lost the lead")
}

// The server is simulated, since a restore would disturb the other tests. The counter
// is 1 in every sample.
func restoreBeforeEachStart(a alertTrial) {
	sim := simapi.New()
	server := httptest.NewServer(sim)
	a.Cleanup(server.Close)
	flags := []string{kubeconfigFlag(a.T, &rest.Config{Host: server.URL}), "--state", a.TempDir()}
	sim.Put(simapi.Pods, "shop/kept")
	for range 2 {
		backup := sim.Snapshot()
		sim.Put(simapi.Pods, "shop/lost")
		follow(a.T, "pods -A --exit-on-sync", flags...).Exits(0)
		sim.Restore(backup)
		p := follow(a.T, "pods -A"+listen, flags...)
		p.Await(p.Stdout, "DELETED")
		a.scrape("only", p.Listening())
		a.fires()
		a.isSilent()
		p.Signal(syscall.SIGTERM).Exits(0)
	}
}

func gapBeforeAnyScrape(a alertTrial) {
	sim := simapi.New()
	server := httptest.NewServer(sim)
	a.Cleanup(server.Close)
	flags := []string{kubeconfigFlag(a.T, &rest.Config{Host: server.URL}), "--state", a.TempDir()}
	follow(a.T, "pods -A --exit-on-sync", flags...).Exits(0)
	sim.Put(simapi.Pods, "shop/missed")
	sim.Restart()
	a.firesOnceFor(follow(a.T, "pods -A"+listen, flags...).Process, "gap in the history")
}

// firesOnceFor is for what p logs, and does not meet again, before its first scrape.
func (a alertTrial) firesOnceFor(p *rig.Process, message string) {
	a.Helper()
	says(p, message)
	a.scrape("only", p.Listening())
	a.fires()
	a.isSilent()
}

func abandonedBeforeAnyScrape(a alertTrial) {
	p, c := expecting(a.T, "cm")
	c.touch(configMaps("default") + "?watch=1")
	a.firesOnceFor(p, "was abandoned")
}

func noRequest(a alertTrial) {
	p, c := sidecar(a.T, "--abandon-after=1s", "--listen=127.0.0.1:0")
	a.scrape("only", p.Listening())
	a.fires()
	c.touch("/version")
	a.isSilent()
}

func setAsideBeforeAnyScrape(a alertTrial) {
	p := follow(a.T, "configmaps --exec false --max-attempts 1 -n "+namespaceWith(a.T, "a")+listen, "--dead-letter", filepath.Join(a.TempDir(), "dead"))
	a.firesOnceFor(p.Process, "event set aside")
}

func omittedBeforeAnyScrape(a alertTrial) {
	bed, ns := natsbed.Start(a, 1, func(o *server.Options) { o.MaxPayload = 10_000 }), cluster.Namespace(a)
	create(a.T, ns, "large", strings.Repeat("x", 20_000))
	a.firesOnceFor(follow(a.T, "configmaps -n "+ns+listen, "--nats", bed.URL()).Process, "without its body")
}

func failedBeforeAnyScrape(a alertTrial) {
	p := follow(a.T, "configmaps -n "+namespaceWith(a.T, "a")+listen, "--when", "object.data.key > 1")
	a.firesOnceFor(p.Process, "expression failed")
}

// temporaryCommand makes --exec run a shell's command for a while.
func temporaryCommand(failure string, flags ...string) func(alertTrial) {
	return func(a alertTrial) {
		marker := filepath.Join(a.TempDir(), "failure")
		p := follow(a.T, "configmaps -n "+changingTarget(a.T).Namespace+listen,
			append([]string{"--exec", fmt.Sprintf("if test -e '%s'; then %s; fi", marker, failure)}, flags...)...)
		a.scrape("only", p.Listening())
		a.isSilent()
		rig.Must(a, os.WriteFile(marker, nil, 0o600))
		a.fires()
		rig.Must(a, os.Remove(marker))
		a.isSilent()
	}
}

type delayedStore struct {
	steadywatch.Store
	delay atomic.Int64
}

func (s *delayedStore) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	time.Sleep(time.Duration(s.delay.Load()))
	return s.Store.Commit(ctx, puts, deletes)
}

// Only a program can be given a slow store.
func slowStore(a alertTrial) {
	files, err := filestore.Open(a.TempDir())
	rig.Must(a, err)
	store := &delayedStore{Store: files}
	opts := rig.Options[json.RawMessage](changingTarget(a.T))
	opts.Store, opts.Logger = store, slog.New(slog.DiscardHandler)
	w, err := steadywatch.New(cluster.Config(), opts)
	rig.Must(a, err)
	ended := make(chan error)
	go func() {
		ended <- w.Run(a.Context(), func(context.Context, steadywatch.Event[json.RawMessage]) error { return nil })
	}()
	a.Cleanup(func() {
		<-ended
		files.Close()
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("program", w))
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	a.Cleanup(server.Close)

	a.scrape("only", server.Listener.Addr().String())
	a.isSilent()
	store.delay.Store(int64(3 * time.Second))
	a.fires()
	store.delay.Store(0)
	a.isSilent()
}
