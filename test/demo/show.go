package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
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
	lasts time.Duration // from when it first fires
}

var acts = []act{
	{title: "The connection is cut in the middle of an event", fault: faults.Cut(700), rules: []faults.Rule{faults.Once()}},
	{title: "The server refuses connections for 2 s", fault: faults.Refuse(), lasts: 2 * time.Second},
	{title: "The server answers 429, Retry-After: 2", fault: faults.Throttle(2 * time.Second), rules: []faults.Rule{faults.Interrupt(), faults.Once()}},
	{title: "The connection dies without a sound", fault: faults.DeadConnection(), rules: []faults.Rule{faults.Once()}},
	{title: "The stream stalls on a healthy connection", fault: faults.Stall(), rules: []faults.Rule{faults.Watches(), faults.Once()}},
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
	if _, err := s.catchUp(ctx); err != nil {
		return err
	}
	// Only a change shows that the first list has ended. A fault in it would bring another.
	if err := s.writer.Modify(ctx, "changing", 0); err != nil {
		return err
	}
	history, err := s.catchUp(ctx)
	if err != nil {
		return err
	}
	for _, a := range acts {
		s.out.Print("\n== ", a.title)
		if err := s.perform(ctx, a); err != nil {
			return err
		}
		if history, err = s.catchUp(ctx); err != nil {
			return err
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
	if err := errors.Join(check.Converged(history), check.PoliteInSequence(record.Requests(s.proxy.Requests()))); err != nil {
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

// perform returns once the round is written, and the fault has fired and lasted.
func (s *stage) perform(ctx context.Context, a act) error {
	ctx, cancel := context.WithTimeout(ctx, rig.Timeout)
	defer cancel()
	fault := s.proxy.Inject(a.fault, a.rules...)
	if err := s.writer.Round(ctx); err != nil {
		return err
	}
	if err := fault.Wait(ctx); err != nil || a.lasts == 0 {
		return err
	}
	defer fault.Lift()
	return rig.Sleep(ctx, a.lasts)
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
		history.Delivered = s.follow.events.All()
		return check.NetDifference(history)
	})
	if err != nil {
		return history, err
	}
	return history, rig.Sleep(ctx, time.Second) // time to read
}
