// Profiled is the steadywatch command, and writes a CPU profile to the file that CPUPROFILE names.
package main

import (
	"cmp"
	"log"
	"os"
	"runtime/pprof"

	"github.com/steadywatch/steadywatch/internal/cli"
	"github.com/steadywatch/steadywatch/internal/cli/memory"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func main() {
	if err := pprof.StartCPUProfile(testkit.Value(os.Create(cmp.Or(os.Getenv("CPUPROFILE"), os.DevNull)))); err != nil {
		log.Fatal(err)
	}
	defer pprof.StopCPUProfile()
	memory.Tune()
	cli.Main()
}
