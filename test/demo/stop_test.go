package main

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

func TestOnlyItsOwnOutputStopsTheDemo(t *testing.T) {
	reader, stdout, err := os.Pipe()
	rig.Must(t, err)
	defer stdout.Close()
	rig.Must(t, reader.Close())
	ctx, out, release := untilStopped(stdout)
	defer release()

	// Each of these raises SIGPIPE, as a dead socket does. With so many, the first
	// has long arrived by the last.
	for range 10_000 {
		if _, err := io.WriteString(stdout, "x"); !errors.Is(err, syscall.EPIPE) {
			t.Fatalf("got %v, want a broken pipe", err)
		}
	}
	rig.Must(t, context.Cause(ctx))

	_, _ = io.WriteString(out, "x")
	if cause := context.Cause(ctx); !errors.Is(cause, syscall.EPIPE) {
		t.Errorf("the cause is %v, want the broken pipe", cause)
	}
}
