//go:build unix

package command_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/test/rig"
)

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	rig.Must(t, err)
	t.Cleanup(func() { r.Close() })
	rig.Must(t, r.SetReadDeadline(time.Now().Add(rig.Timeout)))
	return r, w
}

// overfull returns a namespace whose one ConfigMap is more than a pipe holds.
func overfull(t *testing.T) string {
	t.Helper()
	ns := namespaceWith(t)
	create(t, ns, "large", strings.Repeat("x", 1000_000))
	return ns
}

func TestExitAfterPrintsNothingMore(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a", "b", "c", "d")
	follow(t, "cm -o name --exit-after 2 -n "+ns).exitsQuietly(0).printed("configmap/a", "configmap/b")
}

func TestExitOnSyncShowsEveryStream(t *testing.T) {
	t.Parallel()
	var namespaces []string
	for range 4 {
		namespaces = append(namespaces, "-n", namespaceWith(t, "a"))
	}
	for range 10 { // the streams race to the end
		out := follow(t, "cm,secrets,pods -o json --show-synced --exit-on-sync", namespaces...).exitsQuietly(0).Stdout.String()
		if synced, added := strings.Count(out, `"SYNCED"`), strings.Count(out, `"ADDED"`); synced != 12 || added != 4 {
			t.Fatalf("%d SYNCED and %d ADDED, want 12 and 4", synced, added)
		}
	}
}

func TestSignals(t *testing.T) {
	t.Parallel()
	quiet, full := namespaceWith(t), overfull(t)
	for _, tc := range []struct {
		signal syscall.Signal
		flags  string
		want   int
	}{
		{syscall.SIGINT, "", 0},
		{syscall.SIGTERM, "--timeout 1h", 0},
		{syscall.SIGINT, "--exit-after 9", 130},
		{syscall.SIGTERM, "--exit-after 9", 143},
	} {
		t.Run(fmt.Sprint("quiet ", tc.signal, tc.flags), func(t *testing.T) {
			p := follow(t, "cm --show-synced --max-silence 1h -n "+quiet+" "+tc.flags)
			p.Await(p.Stdout, "SYNCED")
			p.Signal(tc.signal)
			p.exitsQuietly(tc.want)
		})
		t.Run(fmt.Sprint("blocked ", tc.signal, tc.flags), func(t *testing.T) {
			r, w := pipe(t)
			p := followInto(t, w, "cm -o json -n "+full+" "+tc.flags)
			_, err := r.Read(make([]byte, 1))
			rig.Must(t, err)
			p.Signal(tc.signal)
			p.exitsQuietly(tc.want)
		})
	}
}

func TestClosedPipe(t *testing.T) {
	t.Parallel()
	one, full := namespaceWith(t, "a"), overfull(t)
	for name, tc := range map[string]struct {
		args string
		want int
	}{
		"on a quiet watch":        {"-n " + one, 0},
		"during a write":          {"-n " + full, 0},
		"before the condition":    {"--exit-after 2 -n " + one, 141},
		"in the deciding write":   {"--exit-after 1 -n " + full, 141},
		"after the deciding line": {"--exit-after 1 -n " + one, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r, w := pipe(t)
			p := followInto(t, w, "cm -o json "+tc.args)
			_, err := bufio.NewReader(r).ReadByte()
			rig.Must(t, err)
			rig.Must(t, r.Close())
			p.exitsQuietly(tc.want)
		})
	}
}

func TestTimeout(t *testing.T) {
	t.Parallel()
	p := follow(t, "cm --exit-after 1 --timeout 1s -n "+namespaceWith(t)).Exits(1)
	p.Await(p.Stderr, "error: timed out after 1s, with 0 of 1 changes")

	_, w := pipe(t)
	followInto(t, w, "cm -o json --timeout 2s -n "+overfull(t)).Exits(1)
}

func TestFailedWriteIsAFailure(t *testing.T) {
	t.Parallel()
	// Every system has a file that is open for reading only; few have /dev/full.
	readOnly, err := os.Open(executable)
	rig.Must(t, err)
	p := followInto(t, readOnly, "cm --exit-after 1 -n "+namespaceWith(t, "a")).Exits(1)
	p.Await(p.Stderr, "error: cannot print the event: .*bad file descriptor")
}

func TestSecondSignalEndsWhatTheFirstCannot(t *testing.T) {
	t.Parallel()
	// Reading a kubeconfig that never comes is a wait that nothing cancels.
	fifo := t.TempDir() + "/kubeconfig"
	rig.Must(t, syscall.Mkfifo(fifo, 0o600))
	p := follow(t, "pods --kubeconfig "+fifo)
	w, err := os.OpenFile(fifo, os.O_WRONLY, 0) // returns once the command is reading
	rig.Must(t, err)
	defer w.Close()
	p.Signal(syscall.SIGINT).Signal(syscall.SIGTERM)
	p.Exits(130, 143) // they may arrive in either order
}
