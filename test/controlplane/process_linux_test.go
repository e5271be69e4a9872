package controlplane_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// The test binary runs itself as the parent. Its child shares its standard
// output, so the pipe ends only when both are dead.
func TestProcessDiesWithAKilledParent(t *testing.T) {
	const role = "CONTROLPLANE_TEST_PARENT"
	if os.Getenv(role) != "" {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "echo started; exec sleep 60")
		cmd.Stdout = os.Stdout
		child, err := controlplane.StartProcess(cmd)
		testkit.Must(t, err)
		testkit.Must(t, child.Wait())
		return
	}

	r, w, err := os.Pipe()
	testkit.Must(t, err)
	defer r.Close()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout = append(os.Environ(), role+"=1"), w
	parent, err := controlplane.StartProcess(cmd)
	testkit.Must(t, err)
	testkit.Must(t, w.Close())
	if line, err := bufio.NewReader(r).ReadString('\n'); line != "started\n" {
		t.Fatalf("the child said %q, %v", line, err)
	}

	parent.Kill()
	testkit.Must(t, r.SetReadDeadline(time.Now().Add(20*time.Second)))
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("the child outlived its parent: %v", err)
	}
}
