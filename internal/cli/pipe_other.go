//go:build !unix

package cli

import (
	"context"
	"os"
)

// readerLeaves cannot watch a pipe here, so a closed one shows at the next write.
func readerLeaves(context.Context, *os.File) bool { return false }

// wasClosed need not know here, since a write to a closed file fails.
func wasClosed(*os.File, ...*os.File) bool { return false }
