//go:build unix

package cli

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/rule"
)

func TestAClosedPipeStopsOnlyARunThatWritesToIt(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	_ = r.Close()
	for _, tc := range []struct {
		to      rule.Destination
		timeout time.Duration
		want    error
	}{
		{new(rule.Printer), time.Minute, rule.ErrClosedPipe},
		{rule.Command{}, time.Minute, rule.ErrClosedPipe},
		{rule.Webhook{}, 200 * time.Millisecond, context.DeadlineExceeded},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), tc.timeout)
		defer cancel()
		f := &follow{app: &app{console: console.New(w, w)}, spec: rule.Spec{Destination: tc.to}}
		err = f.supervise(ctx, nil, func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		})
		if !errors.Is(err, tc.want) {
			t.Errorf("%T: ended with %v, want %v", tc.to, err, tc.want)
		}
	}
}
