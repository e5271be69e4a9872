package peers

import (
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

// Object tells one state of an object from every other.
type Object struct{ UID, ResourceVersion string }

// State is a namespace's objects, by name.
type State map[string]Object

const started = "STARTED\n"

// Process is a running peer.
type Process struct{ *rig.Process }

// Start runs a command line until the test ends.
func Start(tb testing.TB, kubeconfig string, argv []string) Process {
	tb.Helper()
	return Process{rig.Command(tb, argv[0], argv[1:]...).Env("KUBECONFIG=" + kubeconfig).TerminateFirst().Start()}
}

// State adds up the changes that the peer has printed.
func (p Process) State() State {
	state := State{}
	for line := range strings.Lines(p.Stdout.String()) {
		switch f := strings.Fields(line); {
		case !strings.HasSuffix(line, "\n"): // The rest is on its way.
		case line == started:
			clear(state)
		case len(f) == 4 && (f[0] == "ADDED" || f[0] == "MODIFIED"):
			state[f[1]] = Object{UID: f[2], ResourceVersion: f[3]}
		case len(f) >= 2 && f[0] == "DELETED":
			delete(state, f[1])
		}
	}
	return state
}

// Restarted reports whether the peer has been started more than once.
func (p Process) Restarted() bool { return strings.Count(p.Stdout.String(), started) > 1 }

// Repeated reports whether one run of the peer has printed the same state of an object twice.
func (p Process) Repeated() bool {
	seen := map[string]bool{}
	for line := range strings.Lines(p.Stdout.String()) {
		switch change, object, _ := strings.Cut(line, " "); {
		case line == started:
			clear(seen)
		case change == "DELETED":
		case seen[object]:
			return true
		default:
			seen[object] = true
		}
	}
	return false
}

// Exited reports whether the process has ended, and with which status.
func (p Process) Exited() (status int, exited bool) {
	select {
	case <-p.Done():
		return p.Wait(), true
	default:
		return 0, false
	}
}
