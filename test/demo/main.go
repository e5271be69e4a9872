// Demo shows `steadywatch follow` keeping up with a real API server while the
// path to it breaks, and then checks what it printed against what was written.
//
// Usage:
//
//	demo PATH-TO-STEADYWATCH
package main

import (
	"context"
	"fmt"
	"os"
)

func main() { os.Exit(run()) }

func run() int {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-TO-STEADYWATCH")
		return 2
	}
	ctx, out, release := untilStopped(os.Stdout)
	defer release()

	switch err := show(ctx, os.Args[1], out); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "demo: stopped:", context.Cause(ctx))
	default:
		fmt.Fprintln(os.Stderr, "demo:", err)
	}
	return 1
}
