package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os/exec"
	"strings"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// follow is a running `steadywatch follow`, whose output is shown and recorded.
type follow struct {
	process *controlplane.Process
	out     *log.Logger
	events  testkit.List[check.Event]
}

// startFollow calls fail if the command ends, or prints what is no event.
func startFollow(ctx context.Context, steadywatch, kubeconfig string, out *log.Logger, fail func(error)) (*follow, error) {
	args := []string{"follow", "configmaps", "-o", "json", "--max-silence", maxSilence.String()}
	out.Printf("\n== steadywatch %s\n   (each line of JSON is shortened; lines with | are its standard error)", strings.Join(args, " "))

	stdout, stdoutEnd := io.Pipe()
	stderr, stderrEnd := io.Pipe()
	cmd := exec.CommandContext(ctx, steadywatch, append(args, "--kubeconfig", kubeconfig)...)
	cmd.Stdout, cmd.Stderr = stdoutEnd, stderrEnd
	process, err := controlplane.StartProcess(cmd)
	if err != nil {
		return nil, err
	}

	f := &follow{process: process, out: out}
	go eachLine(stderr, func(line string) { out.Print(" | ", line) })
	go eachLine(stdout, func(line string) {
		if err := f.record(line); err != nil {
			fail(err)
		}
	})
	go func() {
		<-process.Done()
		_, _ = stdoutEnd.Close(), stderrEnd.Close()
		fail(fmt.Errorf("follow ended with %s", cmd.ProcessState))
	}()
	return f, nil
}

func eachLine(r io.ReadCloser, handle func(string)) {
	defer r.Close()
	for lines := bufio.NewScanner(r); lines.Scan(); {
		handle(lines.Text())
	}
}

func (f *follow) record(line string) error {
	e, err := record.ParseEvent([]byte(line))
	if err != nil {
		return fmt.Errorf("follow printed %q: %w", line, err)
	}
	mark := ""
	switch {
	case e.Initial:
		mark = "  initial"
	case e.Inferred:
		mark = "  inferred"
	}
	f.out.Printf("   %-8s  %-9s  uid %.8s  version %s%s", e.Type, e.Name, e.UID, e.ResourceVersion, mark)
	f.events.Add(e)
	return nil
}
