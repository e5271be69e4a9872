//go:build unix

package cli

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

func TestAClosedPipeStopsOnlyARunThatWritesToIt(t *testing.T) {
	for name, tc := range map[string]struct {
		delivery deliveryFlags
		timeout  time.Duration
		want     error
	}{
		"printing":  {timeout: time.Minute, want: errClosedPipe},
		"a command": {deliveryFlags{command: "cat", sink: &sink.Exec{}}, time.Minute, errClosedPipe},
		"a webhook": {deliveryFlags{webhook: webhookFlags{address: "unused"}, sink: &sink.Webhook{}}, 200 * time.Millisecond, errTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			r, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer w.Close()
			_ = r.Close()
			ctx, cancel := context.WithCancelCause(t.Context())
			f := &follow{app: &app{console: console.New(w, w)}, delivery: tc.delivery, exit: exitFlags{timeout: tc.timeout}}
			err = f.supervise(ctx, newEnding(f.exit, false, cancel), func() error {
				<-ctx.Done()
				return context.Cause(ctx)
			})
			if !errors.Is(err, tc.want) {
				t.Errorf("ended with %v, want %v", err, tc.want)
			}
		})
	}
}
