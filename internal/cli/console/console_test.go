package console

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestAwait(t *testing.T) {
	errStopped, errFinished := errors.New("stopped"), errors.New("finished")
	for name, tc := range map[string]struct {
		run  func(out io.Writer)
		read bool
		want error
		took time.Duration
	}{
		"does not wait for a stuck write": {
			run:  func(out io.Writer) { _, _ = out.Write([]byte("x")) },
			want: errStopped, took: time.Second + writeGrace,
		},
		"waits for a slow shutdown whose writes succeed": {
			run: func(out io.Writer) {
				for range 60 {
					_, _ = out.Write([]byte("x"))
					time.Sleep(time.Second)
				}
			},
			read: true, want: errFinished, took: time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, w := io.Pipe()
				defer w.Close()
				if tc.read {
					go func() { _, _ = io.Copy(io.Discard, r) }()
				}
				ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errStopped)
				defer cancel()
				out, start := &Writer{w: w}, time.Now()
				err := Await(ctx, func() error { tc.run(out); return errFinished }, out)
				if took := time.Since(start); !errors.Is(err, tc.want) || took != tc.took {
					t.Errorf("got %q after %v, want %q after %v", err, took, tc.want, tc.took)
				}
			})
		})
	}
}
