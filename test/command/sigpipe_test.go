package command_test

import (
	"syscall"
	"testing"
)

// A write to any dead socket raises SIGPIPE, so the signal alone must stop nothing.

func TestFollowOutlivesSIGPIPE(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "before")
	p := follow(t, "cm -o name --exit-after 2 -n "+ns)
	p.Await(p.Stdout, "before")
	p.Signal(syscall.SIGPIPE)
	create(t, ns, "after", "1")
	p.exitsQuietly(0).printed("configmap/before", "configmap/after")
}

func TestProxyOutlivesSIGPIPEAndDoesNotForwardIt(t *testing.T) {
	t.Parallel()
	p := script(t, `trap 'exit 7' USR2; echo "$KUBECONFIG"`+idle).Start()
	c := newClient(t, says(p, `(.+)\nready`)[0])
	p.Signal(syscall.SIGPIPE)
	c.touch(configMaps("default"))
	p.Signal(syscall.SIGUSR2).Exits(7)
}
