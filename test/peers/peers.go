// Package peers installs and runs Kubernetes clients as processes: other people's,
// unmodified, and a few small loops of our own.
//
// Each follows the ConfigMaps of one namespace, finds its server through
// KUBECONFIG, and prints a line for each change that it learns of:
//
//	ADDED name uid resourceVersion
//	MODIFIED name uid resourceVersion
//	DELETED name
//
// A deletion may have the other fields too. A peer that may be started again first
// prints STARTED.
package peers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

// ProbeAddress is the variable that tells a peer where to serve its health check.
const ProbeAddress = "PROBE_ADDRESS"

// Peer is a client that can be installed.
type Peer struct {
	Name string

	// Ingresses says that it follows those of rig.Ingresses. It prints "-" for a UID,
	// and the number of the write for a version.
	Ingresses bool

	// ProbePath is where it serves its health check, if it has one and [ProbeAddress] is set.
	ProbePath string

	// inProcess says that it is healed by a Healer, not by the proxy command.
	inProcess bool

	install installer
}

// These need only Go.
var (
	Kubectl      = Peer{Name: "kubectl", install: installKubectl}
	Informer     = Peer{Name: "client-go", inProcess: true, install: goPeer("informer")}
	Controller   = Peer{Name: "controller-runtime", ProbePath: "/readyz", inProcess: true, install: goPeer("controller")}
	RetryWatcher = Peer{Name: "RetryWatcher", inProcess: true, install: goPeer("retrywatcher")}

	// InformerWithoutStatus and the next have a scheme that lacks metav1.Status.
	InformerWithoutStatus     = Peer{Name: "client-go without Status", install: goPeer("informer-without-status")}
	RetryWatcherWithoutStatus = Peer{Name: "RetryWatcher without Status", install: goPeer("retrywatcher-without-status")}

	// OldCache is a metadata-only informer of controller-runtime 0.11.0. An argument
	// after the namespace is the timeout of its watch, in seconds.
	OldCache = Peer{Name: "controller-runtime 0.11.0", install: installOldCache}
)

// These need micromamba.
var (
	Python = Peer{Name: "python", install: python("follow.py")}
	Node   = Peer{Name: "node", install: installNode}

	Traefik    = Peer{Name: "traefik", Ingresses: true, ProbePath: "/ping", install: ingressPeer("traefik", findTraefik)}
	Prometheus = Peer{Name: "prometheus", Ingresses: true, ProbePath: "/-/ready", install: ingressPeer("prometheus", controlplane.Prometheus)}

	// StrictPython and the next three make one list and one watch, with their language's own HTTP client.
	StrictPython  = Peer{Name: "python with strict X.509", install: python("plain.py")}
	Deno          = Peer{Name: "deno", install: installDeno}
	Java          = Peer{Name: "java", install: java("http")}
	JavaWebSocket = Peer{Name: "java with a WebSocket", install: java("websocket")}

	// DotnetOnce and the next three are in Loops.cs. DotnetCount prints only finished Pods.
	DotnetOnce      = Peer{Name: "dotnet with no retry", install: dotnet("once")}
	DotnetReconnect = Peer{Name: "dotnet with no version", install: dotnet("reconnect")}
	Dotnet          = Peer{Name: "dotnet", install: dotnet("resume")}
	DotnetCount     = Peer{Name: "dotnet that counts", install: dotnet("count")}
)

// Program is a peer that is ready to run.
type Program struct {
	Peer
	argv []string
}

// Install puts downloads in the user's cache, where they stay, and scripts and
// builds in dir. Peers may share a dir, one Install at a time.
func (p Peer) Install(ctx context.Context, dir string) (Program, error) {
	dir, err := copySources(dir)
	if err != nil {
		return Program{}, err
	}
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
