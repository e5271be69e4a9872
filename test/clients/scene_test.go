package clients

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	maxSilence = 6 * time.Second

	// limit is how long a client has after a fault. It leaves room for the 45 s
	// that client-go takes to find a dead connection.
	limit = time.Minute
)

// A column is a client, alone or behind steadywatch.
type column struct {
	program peers.Program
	healed  bool
}

func (c column) String() string {
	if c.healed {
		return c.program.Name + " healed"
	}
	return c.program.Name + " alone"
}

// A scene is one client under one fault.
type scene struct {
	*rig.Scene
	column
	argv   []string // the client's command line, with steadywatch's before it
	client peers.Process
	missed bool // the client never made the request that the fault was waiting for
}

func newScene(t *testing.T, fault rig.Fault, c column) *scene {
	t.Helper()
	fault.PagesIgnoreVersion = true
	s := &scene{column: c}
	if c.program.Ingresses {
		s.Scene = fault.SetUp(t, plane, rig.Ingresses)
		spec := corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Port: 80}}}
		_, err := plane.Client.CoreV1().Services(s.Target.Namespace).
			Create(t.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "backend"}, Spec: spec}, metav1.CreateOptions{})
		rig.Must(t, err)
	} else {
		s.Scene = fault.SetUp(t, plane, rig.ConfigMaps)
	}
	s.argv = c.program.Command(s.Target.Namespace)
	if c.healed {
		s.argv = c.program.Healed(s.Target.Namespace, binary, maxSilence)
	}
	return s
}

func (s *scene) launch() { s.client = peers.Start(s.T, rig.Kubeconfig(s.T, s.Config), s.argv) }

// start launches the client and sees one change arrive, so that it is sure to be
// on the watch that a fault is meant for.
func (s *scene) start() {
	s.launch()
	rig.Must(s.T, s.await(s.T.Context(), s.right))
	rig.Must(s.T, s.Writer.Modify(s.T.Context(), "changing", 0))
	rig.Must(s.T, s.await(s.T.Context(), s.right))
}

func (s *scene) written() peers.State {
	state := peers.State{}
	for i, change := range s.Writer.Written() {
		switch {
		case change.Type == check.Deleted:
			delete(state, change.Name)
		case s.program.Ingresses:
			state[change.Name] = peers.Object{UID: "-", ResourceVersion: strconv.Itoa(i)}
		default:
			state[change.Name] = peers.Object{UID: change.UID, ResourceVersion: change.ResourceVersion}
		}
	}
	return state
}

func (s *scene) right() bool { return maps.Equal(s.client.State(), s.written()) }

// await waits for something that a client which has ended cannot bring about.
func (s *scene) await(ctx context.Context, holds func() bool) error {
	var ended error
	err := rig.Poll(ctx, func() error {
		status, exited := s.client.Exited()
		switch {
		case holds():
		case exited:
			ended = fmt.Errorf("the client exited with status %d", status)
		default:
			return errors.New("the client has not got there")
		}
		return nil
	})
	return errors.Join(err, ended)
}

// meet waits for the client to meet the fault. One that is alone may not get so
// far, but then an earlier step of the fault must have hit it.
func (s *scene) meet(met func() bool) {
	err := s.await(s.T.Context(), met)
	hit := func(r faults.Request) bool { return len(r.Faults) > 0 || r.EndedBy == faults.ByFault }
	if s.missed = err != nil; s.missed && (s.healed || !s.saw(hit)()) {
		s.T.Fatalf("the fault has not fired: %v", err)
	}
}

// judged keeps a fault from being spent on another watch. Traefik has four.
func (s *scene) judged() faults.Rule { return faults.Resource(s.Target.Kind.Resource.Resource) }

func (s *scene) saw(match func(faults.Request) bool) func() bool {
	return func() bool { return slices.ContainsFunc(s.Proxy.Requests(), match) }
}

func fired(in *faults.Injection, times int) func() bool {
	return func() bool { return in.Fired() >= times }
}

const (
	right = "right"
	stale = "stale" // it still runs, with the wrong state
)

// outcome says how the client has come out of a fault that is over. It must
// catch up, and then follow one more round, each within the time. It may be called
// from any goroutine.
func (s *scene) outcome(within time.Duration) string {
	catchUp := func() error {
		ctx, cancel := context.WithTimeout(s.T.Context(), within)
		defer cancel()
		return s.await(ctx, s.right)
	}
	err := catchUp()
	if err == nil {
		// On a busy machine this waits long for its turn, which is not the client's fault.
		if err := s.Writer.Round(s.T.Context()); err != nil {
			s.T.Error(err)
		}
		err = catchUp()
	}
	if status, exited := s.client.Exited(); exited {
		return fmt.Sprint("exit ", status)
	}
	if err != nil {
		return stale
	}
	return right
}

// judge returns the table's cell, which behind steadywatch must be right.
func (s *scene) judge() string {
	began := time.Now()
	outcome := s.outcome(limit)
	s.T.Logf("%v: %s after %v", s.column, outcome, time.Since(began).Round(100*time.Millisecond))
	switch {
	case outcome == right:
	case s.healed:
		s.T.Errorf("%v has\n%v, want\n%v", s.column, s.client.State(), s.written())
	default:
		s.T.Logf("%v logged:\n%s", s.column, s.client.Stderr)
	}
	if s.missed {
		outcome += " †"
	}
	return outcome
}
