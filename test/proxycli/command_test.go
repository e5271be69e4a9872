package proxycli_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

func TestCommandReachesTheClusterInTheUsersNamespace(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	create(t, ns, "mine", 1)
	own, err := clientcmd.LoadFromFile(cluster.Kubeconfig())
	must(t, err)
	own.Contexts[own.CurrentContext].Namespace = ns
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*own, path))

	for _, flag := range []string{"--kubeconfig=" + path, "--namespace=" + ns} {
		proxy(t, flag, "--", kubectl, "get", "configmaps", "-o", "name").start().exits(0).wrote("configmap/mine\n")
	}
}

func TestCommandsKubeconfigIsPrivateAndRemoved(t *testing.T) {
	t.Parallel()
	p := script(t, `echo "$KUBECONFIG"`+idle).start()
	path := p.await(`(.+)\nready`)[0]
	checkPrivate(t, path)
	c := newClient(t, path)
	if c.touch("/api"); c.config.BearerToken == "" || strings.Contains(read(t, path), cluster.Config().BearerToken) {
		t.Error("the kubeconfig has no inline token, or has the user's own")
	}
	p.signal(syscall.SIGTERM).exits(128 + int(syscall.SIGTERM))
	if _, err := os.Stat(filepath.Dir(path)); !os.IsNotExist(err) {
		t.Errorf("its directory is still there: %v", err)
	}
}

func TestCommandHasItsInputAndNoWayRoundTheProxy(t *testing.T) {
	t.Parallel()
	p := script(t, `cat; echo "${KUBERNETES_SERVICE_HOST-unset} ${KUBERNETES_SERVICE_PORT-unset} $no_proxy $OTHER" >&2`)
	p.cmd.Env = append(p.cmd.Env, "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=1",
		"HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=.internal", "OTHER=kept")
	p.cmd.Stdin = strings.NewReader("input\n")
	p.start().exits(0).wrote("input\nunset unset .internal,127.0.0.1,::1 kept\n")
}

func TestExitStatusIsAShells(t *testing.T) {
	t.Parallel()
	for text, status := range map[string]int{"exit 1": 1, "exit 2": 2, "exit 255": 255, "kill -KILL $$": 137} {
		script(t, text).start().exits(status).wrote("")
	}
	for program, status := range map[string]int{"no-such-program": 127, "./no-such-file": 127, "": 127, cluster.Kubeconfig(): 126, t.TempDir(): 126} {
		proxy(t, "--", program).start().exits(status).await("cannot run the command")
	}
}

func TestSignalsAreForwardedAndTheProxyServesToTheEnd(t *testing.T) {
	t.Parallel()
	p := script(t, `for s in HUP INT QUIT TERM USR1; do trap "echo $s" $s; done; trap 'exit 7' USR2; echo "$KUBECONFIG"`+idle).start()
	c, want := newClient(t, p.await(`(.+)\nready`)[0]), "ready\n"
	for range 2 { // The second time must not end the proxy either.
		for name, s := range map[string]os.Signal{"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1} {
			want += name + "\n"
			p.signal(s).await(want + "$")
		}
	}
	c.touch(configMaps("default"))
	p.signal(syscall.SIGUSR2).exits(7)
}
