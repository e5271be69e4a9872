package clients

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A failure is one row of the table "The five failures" in docs/comparison.md. That row
// has the expected results, and steadywatch's arguments.
type failure struct {
	name     string // the row's first cell
	needsAll bool

	// play returns the result. with is the command line that goes before the client's, or nil.
	play func(t *testing.T, with []string) string
}

var failures = []failure{
	{"F1: discovery lags", true, lateCRD},
	{"F2: the first watch fails", true, following(peers.DotnetOnce, failFirstWatch)},
	{"F2: the first watch gets a 403", true, following(peers.DotnetOnce, refuseFirstWatch)},
	{"F2: each new watch replays", true, following(peers.DotnetReconnect, endWatches)},
	{"F3: the server's timeout", false, following(peers.OldCache, serverTimeout)},
	{"F3: the client's own timeout", false, following(peers.OldCache, ownTimeout)},
	{"F4: the version expires", true, following(peers.Dotnet, expire)},
	{"F4: a finished Pod is deleted", true, countFinished},
	{"F4: the same, with `follow`", true, countFinished},
	{"F5: a 410 cannot be decoded", false, following(peers.RetryWatcherWithoutStatus, expire)},
	{"F5: the same, in an informer", false, following(peers.InformerWithoutStatus, expire)},
	{"F5: the proxy cannot heal the gap", false, following(peers.RetryWatcherWithoutStatus, expire)},
}

func TestFiveFailures(t *testing.T) {
	rows := documentedFailures(t)
	testkit.Equal(t, len(rows), len(failures), "rows in the manual")
	var plays sync.WaitGroup // They mostly wait, so all run at once, whatever -parallel says.
	defer plays.Wait()
	for _, f := range failures {
		row, found := rows[f.name]
		if !found {
			t.Fatalf("the manual has no row %q", f.name)
		}
		run := func(name string, with []string, want string) {
			t.Run(f.name+"/"+name, func(t *testing.T) {
				if f.needsAll {
					needsAll(t)
				}
				testkit.Equal(t, f.play(t, with), want)
			})
		}
		plays.Go(func() { run("alone", nil, row.alone) })
		plays.Go(func() { run("with steadywatch", row.with, row.result) })
	}
}

type documentedFailure struct {
	alone, result string
	with          []string
}

func documentedFailures(t *testing.T) map[string]documentedFailure {
	t.Helper()
	rows := map[string]documentedFailure{}
	for line := range strings.Lines(testkit.Read(t, "../../docs/comparison.md")) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		if len(cells) != 5 || len(cells[0]) < 3 || cells[0][0] != 'F' || cells[0][2] != ':' {
			continue
		}
		with := append([]string{binary}, strings.Fields(strings.NewReplacer("`", "", "'", "").Replace(cells[3]))...)
		if slices.Contains(with, "--restart") {
			with = append(with, "--abandon-after=10s")
		}
		if with[1] == "proxy" {
			with = append(with, "--")
		}
		rows[cells[0]] = documentedFailure{alone: cells[2], with: with, result: cells[4]}
	}
	return rows
}

// following is the play for a peer that follows ConfigMaps.
func following(peer peers.Peer, fault func(*scene)) func(*testing.T, []string) string {
	return func(t *testing.T, with []string) string {
		t.Helper()
		s := newScene(t, rig.Fault{}, column{program: install(t, peer)})
		s.argv = slices.Concat(with, s.argv)
		fault(s)
		result := s.outcome(limit)
		if result == stale && len(s.Proxy.Matching(time.Time{}, rig.IsExpired)) > rig.Repeats {
			result += ", loops"
		}
		if s.client.Repeated() {
			result += ", repeats"
		}
		if s.client.Restarted() {
			result += ", restarted"
		}
		return result
	}
}

func failFirstWatch(s *scene) { s.play(faultNamed("503 on the first watches")) }
func endWatches(s *scene)     { s.play(faultNamed("clean close")) }
func expire(s *scene)         { s.play(faultNamed("410 in the stream")) }

// refuseFirstWatch starts the client before it has its role.
func refuseFirstWatch(s *scene) {
	revoke, grant := s.UseRole()
	revoke()
	s.launch()
	s.client.Await(s.client.Stderr, `HttpRequestException.* 403`)
	grant()
}

// watchTimeout stands for the minutes that a real watch lasts.
const watchTimeout = 10 * time.Second

// serverTimeout has the server end each watch sooner than the client has asked.
func serverTimeout(s *scene) {
	s.Proxy.Inject(faults.ShortTimeout(watchTimeout))
	outlastWatch(s)
}

func ownTimeout(s *scene) {
	s.argv = append(s.argv, fmt.Sprint(watchTimeout.Seconds()))
	outlastWatch(s)
}

func outlastWatch(s *scene) {
	s.start()
	rig.Must(s.T, rig.Sleep(s.T.Context(), watchTimeout+2*time.Second))
	s.Round()
}

// countFinished finishes and deletes a Pod, and says how often it was counted. A second
// Pod shows that the client has got all events of the first.
func countFinished(t *testing.T, with []string) string {
	t.Helper()
	namespace := plane.Namespace(t)
	argv := slices.Concat(with, install(t, peers.DotnetCount).Command(namespace))
	if slices.Contains(with, "follow") {
		argv = slices.Concat(with, []string{"-n", namespace})
	}
	server := rig.NewProxy(t, plane.Config(), faults.Options{})
	client := peers.Start(t, rig.Kubeconfig(t, server.Config()), argv)
	server.AwaitWatch()

	pods := plane.Client.CoreV1().Pods(namespace)
	for _, name := range []string{"job-a", "job-b"} {
		spec := corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "main", Image: "none"}}}
		_, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
		rig.Must(t, err)
		_, err = pods.Patch(t.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
		rig.Must(t, err)
		rig.Must(t, pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	client.Await(client.Stdout, "job-b")
	return fmt.Sprint("counts ", len(client.Stdout.Lines("job-a")))
}
