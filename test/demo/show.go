package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// Shorter than the default, so that nobody waits long for a stall to be found.
const maxSilence = 8 * time.Second

// An act breaks something while a round of changes is written.
type act struct {
	title string
	fault faults.Fault
	rules []faults.Rule
}

var acts = []act{
	{"The connection is cut in the middle of an event", faults.Cut(700), []faults.Rule{faults.Once()}},
	{"The server refuses connections for 2 s", faults.Refuse(), []faults.Rule{faults.For(2 * time.Second)}},
	{"The server answers 429, Retry-After: 2", faults.Throttle(2 * time.Second), []faults.Rule{faults.Interrupt(), faults.Once()}},
	{"The connection dies without a sound", faults.DeadConnection(), []faults.Rule{faults.Once()}},
	{"The stream stalls on a healthy connection", faults.Stall(), []faults.Rule{faults.Watches(), faults.Once()}},
}

type stage struct {
	out    *log.Logger // takes whole lines from several goroutines
	plane  *controlplane.ControlPlane
	proxy  *faults.Proxy
	writer *rig.Writer
	follow *follow
	seeded int
}

func show(ctx context.Context, steadywatch string, out io.Writer) (err error) {
	s := &stage{out: log.New(out, "", 0)}
	s.out.Print("== Starting etcd and kube-apiserver on loopback, behind a proxy that breaks things")
	if s.plane, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.plane.Close()) }()
	if s.proxy, err = faults.Start(s.plane.Config(), faults.Options{}); err != nil {
		return err
	}
	defer s.proxy.Close()
	kubeconfig := s.plane.Kubeconfig() + "-proxy" // removed with the control plane
	if err := s.proxy.WriteKubeconfig(kubeconfig); err != nil {
		return err
	}

	s.writer = rig.NewWriter(s.plane, rig.Target{Kind: rig.ConfigMaps, Namespace: "default"})
	if err := s.writer.Seed(ctx); err != nil {
		return err
	}
	s.seeded = len(s.writer.Written())
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if s.follow, err = startFollow(ctx, steadywatch, kubeconfig, s.out, fail); err != nil {
		return err
	}
	defer s.follow.process.Kill()
	return s.play(ctx)
}

func (s *stage) play(ctx context.Context) error {
	history, err := s.catchUp(ctx)
	if err != nil {
		return err
	}
	for _, a := range acts {
		s.out.Print("\n== ", a.title)
		fault := s.proxy.Inject(a.fault, a.rules...)
		if err := s.writer.Round(ctx); err != nil {
			return err
		}
		if history, err = s.catchUp(ctx); err != nil {
			return err
		}
		if fault.Fired() == 0 {
			return fmt.Errorf("the fault %v never fired", a.fault)
		}
	}
	if err := check.Lossless(history); err != nil {
		return err
	}
	lossless := len(history.Written)

	s.out.Print("\n== The API server crashes, and comes back without the changes that follow has not seen")
	if err := s.crash(ctx); err != nil {
		return err
	}
	if history, err = s.catchUp(ctx); err != nil {
		return err
	}
	if err := errors.Join(check.Converged(history), check.Polite(rig.Cost(s.proxy.Requests()))); err != nil {
		return err
	}

	s.out.Printf(`
== Checked against the writer's own record
   Complete    all %d changes through %d faults; after the crash, %d changes as their net difference of %d, marked
   Ordered     each object went Added, Modified, Deleted, and a recreated name was a new object
   Once        no change came twice, and nothing came for an unchanged object
   Truthful    every event, and every deletion, really happened
   Persistent  one process followed from start to end
   Polite      %d requests in all, with no hot loop and Retry-After obeyed`,
		lossless, len(acts), len(history.Written)-lossless, len(history.Delivered)-lossless, len(s.proxy.Requests()))
	return nil
}

// crash keeps follow away while a round is written, so that it is behind.
func (s *stage) crash(ctx context.Context) error {
	defer s.proxy.Inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt()).Lift()
	if err := s.writer.Round(ctx); err != nil {
		return err
	}
	return s.plane.RestartAPIServer(ctx)
}

// catchUp waits until the events add up to what was written.
func (s *stage) catchUp(ctx context.Context) (check.History, error) {
	history := check.History{Written: s.writer.Written(), Before: s.seeded}
	err := rig.Poll(ctx, func() error {
		history.Delivered = s.follow.delivered()
		return check.NetDifference(history)
	})
	if err != nil {
		return history, err
	}
	return history, rig.Sleep(ctx, time.Second) // time to read
}
