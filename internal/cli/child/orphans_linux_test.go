package child

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { os.Exit(ReapOrphans(m.Run)) }

func TestOrphansAreReapedAndNoStatusIsStolen(t *testing.T) {
	// This inherits orphans as process 1 does, and takes no rights.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() {
			cmd := exec.CommandContext(t.Context(), "sh", "-c", "sleep 0.1 >/dev/null & echo $!; exit 7")
			var out bytes.Buffer
			stdout, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Error(err)
				return
			}
			_, _ = out.ReadFrom(stdout)
			orphan, _ := strconv.Atoi(string(bytes.TrimSpace(out.Bytes())))

			// A zombie still takes signals. The shell is one for all this time.
			for deadline := time.Now().Add(20 * time.Second); unix.Kill(orphan, 0) == nil; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Errorf("the orphan %d is still there", orphan)
					break
				}
			}
			err := cmd.Wait()
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
				t.Errorf("got %v, want exit status 7", err)
			}
		})
	}
	all.Wait()
}
