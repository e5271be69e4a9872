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
	"os/signal"
	"syscall"
)

func main() { os.Exit(run()) }

func run() int {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-TO-STEADYWATCH")
		return 2
	}
	// Every way of being stopped goes through the clean-up, a closed pipe too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()

	switch err := show(ctx, os.Args[1], os.Stdout); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "demo: stopped:", context.Cause(ctx))
	default:
		fmt.Fprintln(os.Stderr, "demo:", err)
	}
	return 1
}
