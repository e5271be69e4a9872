package manual_test

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// healsFaults plays the two faults of the page on getting started.
func healsFaults(r *reader, s sample) {
	for _, name := range []string{"web-0", "web-1"} {
		r.createPod(name, nil)
		r.setStatus(name, ready)
	}
	proxy := r.throughFaults()
	follow := r.start(s.text)
	proxy.AwaitWatch()

	proxy.AwaitFired(proxy.Inject(faults.DeadConnection()), 1)
	r.setStatus("web-0", notReady)
	r.prints(follow, "NotReady")
	logged := len(follow.Stderr.String())

	proxy.Gap(faults.ExpiredEvent(), func() {
		eventually(r.t, true, func() bool { return strings.Contains(follow.Stderr.String()[logged:], "not live") })
		r.deletePod("web-1")
	})

	// A terminal mixes the two outputs, and a busy server may add to the log.
	var table strings.Builder
	for line := range strings.Lines(s.shows) {
		if !strings.Contains(line, "stream is") {
			table.WriteString(line)
			continue
		}
		eventually(r.t, true, func() bool {
			return strings.Contains(maskVarying(follow.Stderr.String()), maskVarying(r.localize(line)))
		})
	}
	r.shows(table.String(), follow.Stdout.String)
}

func followsAllPods(r *reader, s sample) {
	r.createPod("web-0", nil)
	follow := r.start(s.text)
	r.prints(follow, `ADDED.*(web-0.*shop|shop.*web-0)`)
	r.deletePod("web-0")
	r.prints(follow, `DELETED.*(web-0.*shop|shop.*web-0)`)
	stop(follow)
}

func printsATable(r *reader, s sample) {
	r.createPod("db-0", labels.Set{"app": "db"})
	r.setStatus("db-0", ready)
	defer r.deletePod("db-0") // the command follows all namespaces
	follow := r.start(s.text)
	r.prints(follow, "ADDED")
	r.setStatus("db-0", `{"containerStatuses":[{"name":"app","state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}`)
	r.shows(s.shows, follow.Stdout.String)
}

// printsAPod is for a command that shows one existing Pod.
func printsAPod(r *reader, s sample) {
	r.createPod("web-0", nil)
	r.shows(s.shows, r.start(s.text).Stdout.String)
}

func followsTwoByTwo(r *reader, s sample) {
	cluster.CreateNamespace(r.t, metav1.ObjectMeta{Name: r.billing})
	r.createDeployment(r.billing)
	r.output("kubectl create service clusterip web --clusterip None")
	follow := r.start(s.text)
	r.prints(follow, `"resource":"deployments.apps".*"namespace":"billing"`)
	r.prints(follow, `"resource":"services".*"namespace":"shop"`)
}

func waitsForASecret(r *reader, s sample) {
	proxy := r.throughFaults()
	waiter := r.start(s.text)
	proxy.AwaitWatch()
	for _, name := range []string{"other", "tls"} {
		_, err := cluster.Client.CoreV1().Secrets(r.shop).Create(r.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		testkit.Must(r.t, err)
	}
	r.prints(waiter.Exits(0), `^TIME.*\n.* ADDED +tls\n$`)
}

func setsAside(r *reader, s sample) {
	r.createPod("web-0", nil)
	r.output(s.text)
	r.shows(r.with[0].shows, func() string { return r.output(r.with[0].text) })
}

// passes returns a check that an expression lets through these events of a fixed
// history, and no other.
func passes(resource string, want ...string) func(*reader, sample) {
	return func(r *reader, s sample) {
		// The state makes the second run end where the history does.
		command := "steadywatch follow " + resource + " -o json --state state " + s.text
		r.catchUp(command)
		r.createPod("web-0", nil)
		r.setStatus("web-0", ready)
		r.setStatus("web-0", failed)
		r.deletePod("web-0")
		r.createDeployment(r.shop)
		for _, patch := range []string{
			`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"app:2"}]}}}}`,
			`{"spec":{"replicas":1}}`,
			`{"metadata":{"labels":{"app.kubernetes.io/version":"2"}}}`,
		} {
			_, err := cluster.Client.AppsV1().Deployments(r.shop).Patch(r.t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			testkit.Must(r.t, err)
		}

		var got []string
		for line := range strings.Lines(r.catchUp(command)) {
			var e struct {
				Type   string
				Object struct {
					Metadata struct{ Generation int }
					Status   struct{ Phase string }
				}
			}
			testkit.Must(r.t, json.Unmarshal([]byte(line), &e))
			if resource == "pods" {
				got = append(got, e.Type+" "+e.Object.Status.Phase)
			} else {
				got = append(got, fmt.Sprint(e.Type, " generation ", e.Object.Metadata.Generation))
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			r.t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func explainsUnreadiness(r *reader, s sample) {
	r.throughFaults().Inject(faults.NoHeaders(), faults.Resource("pods"))
	follow := r.start("steadywatch follow backups.example.org,pods --max-silence 10m --listen 127.0.0.1:0")
	r.shows(s.text, func() string {
		_, body := follow.Get("/readyz")
		return body
	})
}

// isUsage compares a synopsis with the one in the help.
func isUsage(r *reader, s sample) {
	if help := r.output("steadywatch follow --help"); !strings.Contains(help, "\n  "+s.text+"\n") {
		r.t.Errorf("the help lacks this line:\n%.1200s", help)
	}
}

// parses is for what names a command and some flags, and leaves out the rest.
func parses(r *reader, s sample) {
	command, _, _ := strings.Cut(s.text, " -- ")
	if !s.starts("steadywatch|kubectl") {
		command = "steadywatch " + command
	}
	if help := r.output(command + " --help"); !strings.Contains(help, "Usage:\n  "+strings.Join(strings.Fields(command)[:2], " ")) {
		r.t.Errorf("this is not the command's help:\n%s", help)
	}
}
