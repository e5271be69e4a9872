package drills

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

func TestCtrlCLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	s := newStalled(t)
	if alive := running(s.pids); !slices.Equal(alive, s.pids[2:]) {
		t.Fatalf("of the processes %v, %v are running; want those of the second run", s.pids, alive)
	}
	rig.Must(t, s.Process.Signal(syscall.SIGINT))

	report, status := s.wait(t)
	if got := verdicts(report); status != 130 || !slices.Equal(got, []string{"stall not-tried"}) {
		t.Errorf("got status %d and %q, want 130 and no verdict", status, got)
	}
	if alive := running(s.pids); len(alive) > 0 {
		t.Errorf("the processes %v are left", alive)
	}
	files, err := filepath.Glob(filepath.Join(s.home, "*"))
	rig.Must(t, err)
	files = slices.DeleteFunc(files, func(file string) bool { return filepath.Base(file) == ".kube" }) // an older kubectl's cache
	if want := []string{filepath.Join(s.home, "runs")}; !slices.Equal(files, want) {
		t.Errorf("the files %v are left, want only %v", files, want)
	}
}

// running leaves out zombies, which a container may have nobody to collect.
func running(pids []string) []string {
	return slices.DeleteFunc(slices.Clone(pids), func(pid string) bool {
		status, err := os.ReadFile(filepath.Join("/proc", pid, "status"))
		return err != nil || strings.Contains(string(status), "State:\tZ")
	})
}
