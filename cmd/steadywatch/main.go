// Steadywatch follows Kubernetes resources and never goes quiet without saying
// so. Installed as kubectl-steadywatch, it is a kubectl plugin.
package main

import (
	"os"
	"runtime"

	"github.com/steadywatch/steadywatch/internal/cli"
	"github.com/steadywatch/steadywatch/internal/cli/child"
	"github.com/steadywatch/steadywatch/internal/cli/memory"
)

func main() {
	runtime.MemProfileRate = 0 // Nothing reads the profile.
	memory.Tune()
	os.Exit(child.ReapOrphans(cli.Main))
}
