package cli

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/rule"
)

func TestTheLastCommitIsMadeThoughBothOutputsAreStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unreadOut, stdout := io.Pipe()
		defer unreadOut.Close()
		unreadErr, stderr := io.Pipe()
		defer unreadErr.Close()
		c := console.New(stdout, stderr)
		f := &follow{app: &app{console: c}, spec: rule.Spec{Destination: new(rule.Printer), State: rule.State{Dir: "state"}}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		committed := false
		_ = f.supervise(ctx, nil, func(context.Context) error {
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
