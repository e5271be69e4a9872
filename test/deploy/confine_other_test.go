//go:build unix && !linux

package deploy_test

import (
	"syscall"
	"testing"
)

func confine(t *testing.T, _ string, _, _ int) *syscall.SysProcAttr {
	t.Helper()
	t.Fatal("-image needs Linux")
	return nil
}
