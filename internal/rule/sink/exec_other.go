//go:build !unix

package sink

import "os/exec"

// isolate has no process groups here, so a timeout ends the shell alone.
func isolate(*exec.Cmd) {}
