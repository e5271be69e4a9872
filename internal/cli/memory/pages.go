package memory

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// ReleaseStartPages gives back the pages of the executable that only the start needs: for the packages
// of other commands, the flags, the kubeconfig and the first handshakes. It does so now, and a few times
// in the 16 s after begun is closed, while the client starts too. With no client, begun is nil.
func ReleaseStartPages(ctx context.Context, begun <-chan struct{}) {
	releasePages()
	if begun != nil {
		select {
		case <-ctx.Done():
		case <-begun:
		}
	}
	for wait := time.Second / 4; wait <= 8*time.Second && backoff.Sleep(ctx, wait) == nil; wait *= 2 {
		releasePages()
	}
}
