//go:build !linux

package controlplane

import "os/exec"

// Elsewhere there is no signal for a parent's death.
func dieWithParent(*exec.Cmd) {}
