package command_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestCommandReachesTheClusterInTheUsersNamespace(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	create(t, ns, "mine", "1")
	own, err := clientcmd.LoadFromFile(cluster.Kubeconfig())
	rig.Must(t, err)
	own.Contexts[own.CurrentContext].Namespace = ns
	path := filepath.Join(t.TempDir(), "kubeconfig")
	rig.Must(t, clientcmd.WriteToFile(*own, path))

	for _, flag := range []string{"--kubeconfig=" + path, "--namespace=" + ns} {
		checkOutput(t, proxy(t, flag, "--", kubectl, "get", "configmaps", "-o", "name").Start().Exits(0), "configmap/mine\n")
	}
}

func TestCommandsKubeconfigIsPrivateAndRemoved(t *testing.T) {
	t.Parallel()
	p := script(t, `echo "$KUBECONFIG"`+idle).Start()
	path := says(p, `(.+)\nready`)[0]
	checkPrivate(t, path)
	c := newClient(t, path)
	if c.touch("/api"); c.config.BearerToken == "" || strings.Contains(testkit.Read(t, path), cluster.Config().BearerToken) {
		t.Error("the kubeconfig has no inline token, or has the user's own")
	}
	p.Signal(syscall.SIGTERM).Exits(128 + int(syscall.SIGTERM))
	if _, err := os.Stat(filepath.Dir(path)); !os.IsNotExist(err) {
		t.Errorf("its directory is still there: %v", err)
	}
}

func TestCommandHasItsInputAndNoWayRoundTheProxy(t *testing.T) {
	t.Parallel()
	p := script(t, `cat; echo "${KUBERNETES_SERVICE_HOST-unset} ${KUBERNETES_SERVICE_PORT-unset} $no_proxy $OTHER" >&2`)
	p.Env("KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=1",
		"HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=.internal", "OTHER=kept")
	p.Cmd.Stdin = strings.NewReader("input\n")
	checkOutput(t, p.Start().Exits(0), "input\nunset unset .internal,127.0.0.1,::1 kept\n")
}

func TestExitStatusIsAShells(t *testing.T) {
	t.Parallel()
	for text, status := range map[string]int{"exit 1": 1, "exit 2": 2, "exit 255": 255, "kill -KILL $$": 137} {
		checkOutput(t, script(t, text).Start().Exits(status), "")
	}
	for program, status := range map[string]int{"no-such-program": 127, "./no-such-file": 127, "": 127, cluster.Kubeconfig(): 126, t.TempDir(): 126} {
		says(proxy(t, "--", program).Start().Exits(status), "cannot run the command")
	}
}

func TestSignalsAreForwardedAndTheProxyServesToTheEnd(t *testing.T) {
	t.Parallel()
	p := script(t, `for s in HUP INT QUIT TERM USR1; do trap "echo $s" $s; done; trap 'exit 7' USR2; echo "$KUBECONFIG"`+idle).Start()
	c, want := newClient(t, says(p, `(.+)\nready`)[0]), "ready\n"
	for range 2 { // The second time must not end the proxy either.
		for name, s := range map[string]os.Signal{"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1} {
			want += name + "\n"
			says(p.Signal(s), want+"$")
		}
	}
	c.touch(configMaps("default"))
	p.Signal(syscall.SIGUSR2).Exits(7)
}
