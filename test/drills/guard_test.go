package drills

import (
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/rig"
)

// stalled is a drill of kubectl that will wait on a silent watch for the rest of the test.
type stalled struct {
	*run
	server     *rig.Proxy
	kubeconfig string   // the command's
	pids       []string // of all that the command has started, in both of its runs
}

func newStalled(t *testing.T) *stalled {
	t.Helper()
	// A job in the background of a shell ignores SIGINT, so only the drill can end it.
	const script = `sleep 600 & echo $$ $! "$KUBECONFIG" >>"$HOME/runs"; exec "$@"`
	server, kubeconfig := recordingProxy(t)
	args := []string{"--only", "stall", "--patience", "10m", "--", "sh", "-c", script, "sh"}
	s := &stalled{run: newRun(t, kubeconfig, append(args, programs[0].Command(plane.Namespace(t))...)...), server: server}
	s.start(t)
	server.AwaitRequests(2, time.Time{}, rig.IsServedWatch) // The first run has no fault.

	runs, err := os.ReadFile(filepath.Join(s.home, "runs"))
	rig.Must(t, err)
	for line := range strings.Lines(string(runs)) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		s.pids, s.kubeconfig = append(s.pids, fields[:2]...), fields[2]
	}
	return s
}

func TestNoRequestWithoutTheTokenReachesTheServer(t *testing.T) {
	t.Parallel()
	s := newStalled(t)
	info, err := os.Stat(s.kubeconfig)
	rig.Must(t, err)
	if info.Mode().Perm()&0o077 != 0 {
		t.Errorf("the kubeconfig has mode %v", info.Mode())
	}
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	rig.Must(t, err)
	address, err := url.Parse(config.Host)
	rig.Must(t, err)
	if address.Scheme != "https" || !net.ParseIP(address.Hostname()).IsLoopback() {
		t.Fatalf("the proxy is at %s, want TLS on loopback", address)
	}

	const mark = "from-the-test"
	paths := []string{"/api", "/api/v1/configmaps", "/api/v1/namespaces/default", "/api/v1/watch/configmaps"}
	check := func(name, token string, want, wantPassed int) {
		t.Helper()
		for _, path := range paths {
			if got := get(t, config, token, path+"?"+mark); got != want {
				t.Errorf("%s with %s: got %d, want %d", path, name, got, want)
			}
		}
		if passed := s.server.Matching(time.Time{}, func(r faults.Request) bool { return r.Query.Has(mark) }); len(passed) != wantPassed {
			t.Errorf("with %s, %d requests have reached the server, want %d", name, len(passed), wantPassed)
		}
	}
	check("no token", "", http.StatusUnauthorized, 0)
	check("a part of it", config.BearerToken[1:], http.StatusUnauthorized, 0)
	check("the user's own", s.server.Config().BearerToken, http.StatusUnauthorized, 0)
	check("the token", config.BearerToken, http.StatusOK, len(paths))
	if slices.ContainsFunc([]string{config.BearerToken, s.server.Config().BearerToken}, func(token string) bool { return s.stderr.Lines(token) != nil }) {
		t.Error("a token is in the log")
	}
}

func get(t *testing.T, config *rest.Config, token, path string) (status int) {
	t.Helper()
	config = rest.AnonymousClientConfig(config)
	config.BearerToken = token
	client, err := rest.HTTPClientFor(config)
	rig.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+path, nil)
	rig.Must(t, err)
	response, err := client.Do(request)
	rig.Must(t, err)
	rig.Must(t, response.Body.Close())
	return response.StatusCode
}
