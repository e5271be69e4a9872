//go:build !unix

package sink

import "os/exec"

// setProcessGroup has no process groups here, so a timeout ends the shell alone.
func setProcessGroup(*exec.Cmd) {}
