//go:build !unix

package cli

import (
	"context"
	"os"
)

// readerLeaves cannot watch a pipe here, so a closed one shows at the next write.
func readerLeaves(context.Context, *os.File) bool { return false }
