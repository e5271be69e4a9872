//go:build unix

package command_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

const handlerCalls = `steadywatch_handler_duration_seconds_count\{.*\}`

func TestAKillInsideTheBatchWindowLosesNone(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "old")
	j.follow("--state state --exit-on-sync").succeeds()

	j.follow("--state state --batch 1h --exec cat")
	j.create("a", "b", "c")
	j.remove("a")
	j.await(j.get, "/metrics", handlerCalls+" 4\n")
	j.Kill()
	testkit.Equal(t, j.Stdout.String(), "")

	j.follow("--state state --batch 1h --exit-after 4 --exec cat").succeeds()
	j.Await(j.Stdout, `\A.*ADDED.*"name":"a".*\n.*ADDED.*"name":"b".*\n.*ADDED.*"name":"c".*\n.*DELETED.*"name":"a".*\n\z`)
	testkit.Equal(t, j.follow("--state state --exit-on-sync -o name").succeeds(), "")
}

func TestSIGTERMFlushesTheBatch(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a", "b")
	j.follow("--state state --batch 1h --exec", "echo $STEADYWATCH_COUNT")
	j.await(j.get, "/metrics", handlerCalls+" 2\n")
	j.Signal(syscall.SIGTERM)
	testkit.Equal(t, j.succeeds(), "2\n")
	testkit.Equal(t, j.follow("--state state --exit-on-sync -o name").succeeds(), "")
}

func TestSIGTERMLetsASlowCommandFinish(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a", "b")
	// This is longer than the library waits for a store.
	j.follow("--state state --exec", "echo began; sleep 11; echo $STEADYWATCH_NAME")
	j.Await(j.Stdout, "began")
	j.Signal(syscall.SIGTERM)
	testkit.Equal(t, j.succeeds(), "began\na\n")
	testkit.Equal(t, j.follow("--state state --exit-on-sync -o name").succeeds(), "configmap/b\n")
}

func TestSIGTERMCommitsWhileTheOutputIsBlocked(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a", "big")
	j.update("big", "", make([]byte, 900<<10))
	pipe, w, err := os.Pipe()
	rig.Must(t, err)
	defer pipe.Close()
	j.stdout = w
	j.follow("--state state -o json")
	j.stdout = nil
	rig.Must(t, w.Close())

	// Once the second line has begun, its write is stuck.
	for seen, chunk := "", make([]byte, 512); !strings.Contains(seen, "\n{"); {
		n, err := pipe.Read(chunk)
		rig.Must(t, err)
		seen += string(chunk[:n])
	}
	j.Signal(syscall.SIGTERM)
	j.succeeds()
	testkit.Equal(t, j.follow("--state state --exit-on-sync -o name").succeeds(), "configmap/big\n")
}

func TestAWaitSurvivesFaults(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a")
	proxy := rig.NewProxy(t, cluster.Config(), faults.Options{})
	refusal := proxy.Inject(faults.Refuse())
	j.follow("--max-silence 2s --exit-after 1 -o jsonpath={.metadata.labels.phase}", kubeconfigFlag(t, proxy.Config()),
		"--when", `object.metadata.labels.phase == "done"`)
	proxy.AwaitFired(refusal, 2)
	refusal.Lift()
	for i, fault := range []faults.Fault{faults.Reset(), faults.Stall()} {
		j.await(j.get, "/readyz", "^200 ")
		injected := proxy.Inject(fault, faults.Watches(), faults.Once())
		j.update("a", fmt.Sprint(i), nil)
		proxy.AwaitFired(injected, 1)
	}
	proxy.Gap(faults.ExpiredEvent(), func() { j.update("a", "done", nil) })
	testkit.Equal(t, strings.TrimSpace(j.succeeds()), "done")
}
