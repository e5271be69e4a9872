package sink

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/output"
)

const envPrefix = "STEADYWATCH_"

// Exec runs a command for each event. Exit status 0 acknowledges it.
type Exec struct {
	// Command goes to "sh -c" as it is. Nothing from the cluster is put into it.
	Command string
	Timeout time.Duration

	// The command inherits these. Pipes would have to be read for as long as
	// anything that it started in the background lives.
	Stdout, Stderr *os.File
}

// Deliver implements [Sink].
func (x *Exec) Deliver(ctx context.Context, e *output.Event) error {
	return x.run(ctx, appendLine(nil, e), identity(e))
}

func appendLine(b []byte, e *output.Event) []byte { return append(output.AppendJSON(b, e), '\n') }

func identity(e *output.Event) map[string]string {
	return map[string]string{
		"TYPE":             string(e.Type),
		"ID":               e.ID,
		"RESOURCE":         e.Resource.GroupResource().String(),
		"NAMESPACE":        e.Namespace,
		"NAME":             e.Name,
		"UID":              string(e.UID),
		"RESOURCE_VERSION": e.ResourceVersion,
		"INITIAL":          strconv.FormatBool(e.Initial),
		"INFERRED":         strconv.FormatBool(e.Inferred),
		"ATTEMPT":          strconv.Itoa(e.Attempt),
	}
}

// environment is the process's own with vars added, less the webhook's secrets
// and the identity that an outer steadywatch may have set.
func environment(vars map[string]string) []string {
	outer := identity(&output.Event{})
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		short, ours := strings.CutPrefix(name, envPrefix)
		_, stale := outer[short]
		return ours && (stale || short == countVariable) || name == SecretVariable || name == HeadersVariable
	})
	for name, value := range vars {
		// No process can start with a NUL in its environment.
		env = append(env, envPrefix+name+"="+strings.ReplaceAll(value, "\x00", "\uFFFD"))
	}
	return env
}

func (x *Exec) run(ctx context.Context, input []byte, vars map[string]string) error {
	ctx, cancel := attemptContext(ctx, x.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", x.Command)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(vars), x.Stdout, x.Stderr
	isolate(cmd)

	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the command: %w", err)
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		// A command need not read its input. Wait closes the pipe, which ends a
		// write that nobody takes.
		_, _ = stdin.Write(input)
		_ = stdin.Close()
	}()
	err = cmd.Wait()
	<-written

	switch {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the command %w, and was killed", context.Cause(ctx))
	}
	return fmt.Errorf("the command failed: %w", err)
}
