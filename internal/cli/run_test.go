package cli

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch/internal/cli/console"
)

func TestTheLastCommitIsMadeThoughBothOutputsAreStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unreadOut, stdout := io.Pipe()
		defer unreadOut.Close()
		unreadErr, stderr := io.Pipe()
		defer unreadErr.Close()
		c := console.New(stdout, stderr)
		f := &follow{app: &app{console: c}, state: savedState{dir: "state"}}
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Minute, func() { cancel(errTimeout) })

		committed := false
		_ = f.supervise(ctx, newEnding(exitFlags{}, false, cancel), func() error {
			for _, o := range []io.Writer{c.Stdout, c.Stderr} {
				if _, err := o.Write([]byte("line\n")); err == nil {
					t.Error("a line that nobody read counts as written")
				}
			}
			time.Sleep(time.Minute)
			committed = true
			return nil
		})
		if !committed {
			t.Error("the command ended before its last commit")
		}
	})
}
