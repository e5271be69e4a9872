//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// startUp stands where an input would, for commands that get one small object. A start is their fill.
const startUp = "start"

const connected = " --kubeconfig=$kubeconfig"

var starts = map[string]feature{
	"version":    {"steadywatch version", "kubectl-version", 1},
	"drill-list": {"steadywatch drill --list", "kubectl-version", 1},
	"inject":     {"steadywatch inject testdata/pod.json", "kubectl-label", 1},
	"follow":     {follow + "--exit-on-sync", "kubectl-get", 1},
	"follow-cel": {follow + "--exit-on-sync --when=$when --filter=$differs", "kubectl-get", 1},
	"mirror":     {"steadywatch mirror configmaps --dir=$dir --exit-on-sync" + connected, "kubectl-get", 1},
	"proxy":      {"steadywatch proxy --dir=$dir" + connected, "kubectl-proxy", 1},

	"kubectl-version": {command: "kubectl version --client" + connected},
	"kubectl-label":   {command: "kubectl label --local -f=testdata/pod.json -o=json seen=yes" + connected},
	"kubectl-get":     {command: "kubectl get $resource -A --cache-dir=$cache" + connected},
	"kubectl-proxy":   {command: "kubectl proxy --port=0" + connected},
}

// timeStart returns the mean CPU of a few runs, each until it ends or says that it serves.
func (b *bench) timeStart(command string) (figures, error) {
	const runs = 10
	kubeconfig, err := b.serve(plan{resource: "leases", objects: 1})
	if err != nil {
		return nil, err
	}
	var spent time.Duration
	for range runs {
		l := &launcher{bench: b, resource: "leases", kubeconfig: kubeconfig}
		words := l.words(command)
		cmd := exec.Command(words[0], words[1:]...) //nolint:noctx // It is killed below.
		out, err := cmd.StdoutPipe()
		cmd.Stderr = cmd.Stdout
		if err := errors.Join(l.err, err, cmd.Start()); err != nil {
			return nil, err
		}
		deadline := time.AfterFunc(timeout, func() { _ = cmd.Process.Kill() })
		lines, serves, last := bufio.NewScanner(out), false, ""
		for !serves && lines.Scan() {
			last = lines.Text()
			if serves = strings.Contains(last, "is serving") || strings.HasPrefix(last, "Starting to serve"); serves {
				deadline.Reset(0)
			}
		}
		err = cmd.Wait()
		deadline.Stop()
		l.close()
		if err != nil && !serves {
			return nil, fmt.Errorf("%w: %s", err, last)
		}
		spent += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	return figures{"fill": float64(spent.Microseconds()) / runs}, nil
}
