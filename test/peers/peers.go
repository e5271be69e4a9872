// Package peers installs and runs other people's Kubernetes clients, unmodified,
// as processes.
//
// Each follows the ConfigMaps of one namespace, finds its server through
// KUBECONFIG, and prints a line for each change that it learns of:
//
//	ADDED name uid resourceVersion
//	MODIFIED name uid resourceVersion
//	DELETED name
//
// A deletion may have the other fields too.
package peers

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

// Peer is a client that can be installed.
type Peer struct {
	Name string

	// inProcess says that it is healed by a Healer, not by the proxy command.
	inProcess bool

	// install returns a command line that lacks only the namespace.
	install func(ctx context.Context, dir string) ([]string, error)
}

// The peers. Python and Node need micromamba; the others need only Go.
var (
	Kubectl      = Peer{Name: "kubectl", install: installKubectl}
	Python       = Peer{Name: "python", install: installPython}
	Node         = Peer{Name: "node", install: installNode}
	Informer     = Peer{Name: "client-go", inProcess: true, install: installGo("informer")}
	Controller   = Peer{Name: "controller-runtime", inProcess: true, install: installGo("controller")}
	RetryWatcher = Peer{Name: "RetryWatcher", inProcess: true, install: installGo("retrywatcher")}
)

const (
	pythonVersion       = "3.13"
	pythonClientVersion = "35.0.0"
	nodeVersion         = "24" // the client's dependencies need 22.19 or later
	nodeClientVersion   = "2.0.2"
)

var (
	//go:embed follow.py
	pythonScript []byte

	//go:embed follow.mjs
	nodeScript []byte
)

// Program is a peer that is ready to run.
type Program struct {
	Peer
	argv []string
}

// Install puts downloads in the user's cache, where they stay, and scripts and
// builds in dir. Peers may share a dir, one Install at a time.
func (p Peer) Install(ctx context.Context, dir string) (Program, error) {
	argv, err := p.install(ctx, dir)
	if err != nil {
		return Program{}, fmt.Errorf("install the %s client: %w", p.Name, err)
	}
	return Program{p, argv}, nil
}

// Command returns the command line that follows a namespace.
func (p Program) Command(namespace string) []string {
	return slices.Concat(p.argv, []string{namespace})
}

// Healed is Command with steadywatch in the path: a Healer for a Go client, and
// for any other the proxy of the given binary.
func (p Program) Healed(namespace, steadywatch string, maxSilence time.Duration) []string {
	if p.inProcess {
		return append(p.Command(namespace), maxSilence.String())
	}
	return append([]string{steadywatch, "proxy", "--max-silence", maxSilence.String(), "--"}, p.Command(namespace)...)
}

func installKubectl(ctx context.Context, _ string) ([]string, error) {
	const line = `{.type} {.object.metadata.name} {.object.metadata.uid} {.object.metadata.resourceVersion}{"\n"}`
	kubectl, err := controlplane.Kubectl(ctx)
	// Given a list of several pages, a template gets each page for an object.
	return []string{kubectl, "get", "configmaps", "-w", "--chunk-size=0", "--output-watch-events", "-o", "jsonpath=" + line, "-n"}, err
}

func installPython(ctx context.Context, dir string) ([]string, error) {
	bin, err := controlplane.Install(ctx, "python-"+pythonVersion+"-kubernetes-"+pythonClientVersion, func(files string) (string, error) {
		return controlplane.FromConda(ctx, files, "python="+pythonVersion, "python-kubernetes="+pythonClientVersion)
	})
	if err != nil {
		return nil, err
	}
	script := filepath.Join(dir, "follow.py")
	return []string{filepath.Join(bin, "python"), script}, os.WriteFile(script, pythonScript, 0o644)
}

func installNode(ctx context.Context, dir string) ([]string, error) {
	bin, err := controlplane.Install(ctx, "node-"+nodeVersion+"-kubernetes-"+nodeClientVersion, func(files string) (string, error) {
		bin, err := controlplane.FromConda(ctx, files, "nodejs="+nodeVersion)
		if err == nil {
			_, err = controlplane.Output(ctx, filepath.Join(bin, "node"), filepath.Join(bin, "npm"), "install", "--prefix", bin,
				"--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "@kubernetes/client-node@"+nodeClientVersion)
		}
		return bin, err
	})
	if err != nil {
		return nil, err
	}
	// A module looks for its imports beside itself.
	if err := os.Symlink(filepath.Join(bin, "node_modules"), filepath.Join(dir, "node_modules")); err != nil {
		return nil, err
	}
	script := filepath.Join(dir, "follow.mjs")
	return []string{filepath.Join(bin, "node"), script}, os.WriteFile(script, nodeScript, 0o644)
}

func installGo(client string) func(context.Context, string) ([]string, error) {
	return func(ctx context.Context, dir string) ([]string, error) {
		binary := filepath.Join(dir, "gopeer")
		_, err := controlplane.Output(ctx, "go", "build", "-o", binary, "github.com/steadywatch/steadywatch/test/peers/gopeer")
		return []string{binary, client}, err
	}
}
