package cli

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestMain(m *testing.M) {
	run := func() { os.Exit(Main()) }
	testscript.Main(m, map[string]func(){"steadywatch": run, "kubectl-steadywatch": run})
}

// TestScripts runs each script in testdata against a simulated server of its
// own, whose kubeconfig has the namespace "shop".
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		Setup:               startServer,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"server": serverCommand, "status": statusCommand},
		RequireExplicitExec: true,
	})
}

type serverKey struct{}

func startServer(env *testscript.Env) error {
	sim := simapi.New()
	listener := httptest.NewServer(sim)
	env.Defer(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	env.Values[serverKey{}] = sim
	path := filepath.Join(env.WorkDir, "kubeconfig")
	env.Setenv("KUBECONFIG", path)
	env.Setenv("GORACE", "atexit_sleep_ms=0")
	return os.WriteFile(path, fmt.Appendf(nil, `
current-context: sim
contexts: [{name: sim, context: {cluster: sim, namespace: shop}}]
clusters: [{name: sim, cluster: {server: %q}}]
`, listener.URL), 0o600)
}

// statusCommand is "status N ARG…": it runs steadywatch and checks its exit status.
func statusCommand(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if err := ts.Exec("steadywatch", args[1:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		got = exit.ExitCode()
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d, want %s", got, args[0])
	}
}

var simulated = map[string]simapi.Resource{
	"namespaces": simapi.Namespaces,
	"pods":       simapi.Pods, "configmaps": simapi.ConfigMaps,
	"deployments": simapi.Deployments,
	"widgets":     simapi.Widgets,
	"secrets":     {Version: "v1", Plural: "secrets", Kind: "Secret", ShortNames: []string{"sec"}},
}

// serverCommand is "server VERB ARG…": it acts on the simulated server.
func serverCommand(ts *testscript.TestScript, _ bool, args []string) {
	sim := ts.Value(serverKey{}).(*simapi.Server)
	await := func(done func() bool) {
		for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				ts.Fatalf("timed out")
			}
		}
	}
	switch args[0] {
	case "put": // RESOURCE KEY [PATCH…]
		sim.Put(simulated[args[1]], args[2], args[3:]...)
	case "delete": // RESOURCE KEY
		sim.Delete(simulated[args[1]], args[2])
	case "install": // RESOURCE
		sim.Install(simulated[args[1]])
	case "compact":
		sim.Compact()
	case "forbid":
		sim.Set(func(b *simapi.Behavior) { b.Refuse = simapi.Request.Forbidden })
		seen := len(sim.Requests())
		sim.Restart()
		await(func() bool { return len(sim.Requests()) >= seen+3 })
	case "allow":
		sim.Set(func(b *simapi.Behavior) { b.Refuse = nil })
	case "await-discovery": // twice, so that the first answer has been acted on
		await(func() bool {
			return len(slices.DeleteFunc(sim.Requests(), func(r simapi.Request) bool { return r.Path != "/apis" })) >= 2
		})
	case "await-renewal": // a watch that resumes, so the list has been delivered
		await(func() bool {
			return slices.ContainsFunc(sim.Requests(), func(r simapi.Request) bool { return r.Verb == simapi.Watch && !r.Lists() })
		})
	case "untouched":
		if n := len(sim.Requests()); n > 0 {
			ts.Fatalf("the server got %d requests", n)
		}
	default:
		ts.Fatalf("unknown verb %q", args[0])
	}
}
