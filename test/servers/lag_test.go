package servers_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// The burst outlasts a watch, and the history is gone long before the webhook has had all of it.
func TestASlowWebhookGetsEveryShortLivedObject(t *testing.T) {
	t.Parallel()
	const objects, changeEvery, webhookTakes = 150, 20 * time.Millisecond, 200 * time.Millisecond

	// Without a watch cache, a compaction ends the history at once.
	plane := ownPlane(t, controlplane.Options{Flags: []string{"--watch-cache-sizes=configmaps#0"}})
	namespace := plane.Namespace(t)
	var got testkit.List[string]
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var e struct{ Type string }
		if err := json.NewDecoder(r.Body).Decode(&e); err != nil {
			t.Error(err)
		}
		time.Sleep(webhookTakes)
		got.Add(e.Type + " " + path.Base(r.Header.Get("Ce-Subject")))
	}))
	defer webhook.Close()

	p := rig.Command(t, executable(), "follow", "configmaps", "-n", namespace, "--kubeconfig", rig.Kubeconfig(t, plane.Config()),
		"--max-silence", "6s", "--listen", "127.0.0.1:0", "--webhook", webhook.URL).Start()
	answers := func(route string, want int, text string) {
		t.Helper()
		rig.Await(t, func() error {
			if code, body := p.Get(route); code != want || !strings.Contains(body, text) {
				return fmt.Errorf("%s gives %d %q, want %d and %q", route, code, body, want, text)
			}
			return nil
		})
	}
	answers("/readyz", http.StatusOK, "")
	time.Sleep(6 * time.Second) // The stream is quiet now, and has short watches.

	var want []string
	configMaps, tick := plane.Client.CoreV1().ConfigMaps(namespace), time.Tick(changeEvery)
	for i := range objects {
		name := fmt.Sprint("job-", i)
		<-tick
		_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(t, err)
		<-tick
		rig.Must(t, configMaps.Delete(t.Context(), name, metav1.DeleteOptions{}))
		want = append(want, "ADDED "+name, "DELETED "+name)
	}
	time.Sleep(time.Second)
	rig.Must(t, plane.Compact(t.Context()))

	answers("/readyz", http.StatusServiceUnavailable, "faster than they are handled")
	answers("/livez", http.StatusOK, "")
	time.Sleep(time.Duration(len(want)-len(got.All())) * webhookTakes)
	answers("/readyz", http.StatusOK, "")
	testkit.Equal(t, got.All(), want, "events")
	answers("/metrics", http.StatusOK, `steadywatch_gaps_total{resource="configmaps",watcher="follow"} 0`)
	testkit.Equal(t, len(p.Stderr.Lines("stream lags")), 1, "warnings of the lag")
	t.Log(p.Stderr)
}
