//go:build !unix

package sink

import "os/exec"

// SetProcessGroup has no process groups here, so a timeout ends the shell alone.
func SetProcessGroup(*exec.Cmd) {}
