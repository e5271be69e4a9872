//go:build !linux

package console

import "os"

func reopenPipe(*os.File) *os.File { return nil }
