//go:build !linux

package cli

import "os"

func reopenPipe(*os.File) *os.File { return nil }
