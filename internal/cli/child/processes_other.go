//go:build unix && !linux && !darwin

package child

import (
	"errors"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}

func processes(string) ([]processInfo, error) { return nil, errors.ErrUnsupported }
