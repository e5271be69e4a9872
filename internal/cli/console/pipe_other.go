//go:build !unix

package console

import (
	"context"
	"os"
)

// WaitForClose cannot watch a pipe here, so a closed one shows at the next write.
func WaitForClose(context.Context, *os.File) bool { return false }

// wasClosed need not know here, since a write to a closed file fails.
func wasClosed(*os.File, ...*os.File) bool { return false }
