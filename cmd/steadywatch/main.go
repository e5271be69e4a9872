// Steadywatch follows Kubernetes resources and never goes quiet without saying
// so. Installed as kubectl-steadywatch, it is a kubectl plugin.
package main

import (
	"os"

	"github.com/steadywatch/steadywatch/internal/cli"
	"github.com/steadywatch/steadywatch/internal/cli/child"
)

func main() {
	keepHeapFloor()
	os.Exit(child.ReapOrphans(cli.Main))
}
