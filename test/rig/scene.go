package rig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// Dozens of scenes write at once, and must leave two cores some time.
const roundPause = 2 * time.Second

// Outcome is what a client must deliver after a fault.
type Outcome int

// The outcomes.
const (
	// EveryChange is each change, once and in order.
	EveryChange Outcome = iota
	// NetDifference is the sum of the changes in a gap, marked as inferred.
	NetDifference
	// Either is for a fault that may or may not outlast the server's history.
	Either
)

// Fault is one way for things to go wrong, and what must hold all the same.
type Fault struct {
	Name    string
	Outcome Outcome

	// Exclusive says that no other test may run at the same time, because the
	// fault hits the whole control plane or measures the whole process.
	Exclusive bool

	// Idle says that nothing is written meanwhile, so any number may run at once.
	Idle bool

	// HTTP1 denies the client HTTP/2.
	HTTP1 bool

	// MaxSilence is for the client. The default is [DefaultMaxSilence].
	MaxSilence time.Duration

	// PageSize, if set, makes the server's pages no longer than this.
	PageSize int

	// PagesIgnoreVersion drops the version from a request for pages. The watch cache
	// would answer an informer's first list whole, and it would never ask for pages again.
	PagesIgnoreVersion bool

	Play Play
}

// Scene is one run of a fault: a writer and a client, with a proxy in front of
// the client.
type Scene struct {
	T      testing.TB
	Plane  *controlplane.ControlPlane
	Target Target
	Writer *Writer
	Proxy  *Proxy

	// Config is what the client will get. Play may change its credentials.
	Config *rest.Config

	// Client is nil until Launch or Start.
	Client Client

	maxSilence time.Duration
	start      StartClient
	before     int
	outages    []check.Outage
	stopChurn  func() error
}

// Run plays the fault on new objects of a kind, and has the checkers judge the
// client.
func (f Fault) Run(tb testing.TB, plane *controlplane.ControlPlane, kind Kind, start StartClient) {
	tb.Helper()
	s := f.SetUp(tb, plane, kind)
	s.start = start
	f.Play.play(s)
	s.judge(f.Outcome)
}

// SetUp makes a scene that has no client yet.
func (f Fault) SetUp(tb testing.TB, plane *controlplane.ControlPlane, kind Kind) *Scene {
	tb.Helper()
	defer bursts.Acquire()()
	s := &Scene{
		T:          tb,
		Plane:      plane,
		Target:     NewTarget(tb, plane, kind),
		maxSilence: cmp.Or(f.MaxSilence, DefaultMaxSilence),
		stopChurn:  func() error { return nil },
	}
	upstream := plane.Config()
	if f.PageSize > 0 {
		upstream = withShortPages(tb, upstream, f)
	}
	s.Proxy = NewProxy(tb, upstream, faults.Options{HTTP1: f.HTTP1, ForwardAuthorization: true})
	s.Config = s.Proxy.Config()
	s.Writer = NewWriter(plane, s.Target)
	Must(tb, s.Writer.Seed(tb.Context()))
	return s
}

func (s *Scene) judge(outcome Outcome) {
	s.AwaitLive()
	Must(s.T, s.stopChurn())
	// A repeat or a false event has until the end of this round to show itself.
	s.Round()
	history := CatchUp(s.T, s.Client, s.Writer, s.before)
	s.AwaitLive()
	timeline := s.Client.Timeline(s.outages...)

	delivery := check.Converged(history)
	if outcome == EveryChange {
		delivery = check.Lossless(history)
	}
	inferredDeletion := func(e check.Event) bool { return e.Inferred && e.Type == check.Deleted }
	if outcome == NetDifference && !slices.ContainsFunc(history.Delivered, inferredDeletion) {
		s.T.Error("no deletion was inferred, so there was no gap to heal")
	}
	Must(s.T, errors.Join(delivery, check.Loud(timeline), check.Persistent(timeline, Timeout), check.PoliteInSequence(record.Requests(s.Proxy.Requests()))))
}

// Launch starts the client and does not wait for it. Call Synced next.
func (s *Scene) Launch() { s.Client = s.start(s.T, s.Config, s.Target, s.maxSilence) }

// Synced waits for the client's first list. Every later write must come as itself.
func (s *Scene) Synced() {
	s.AwaitLive()
	s.before = len(s.Writer.Written())
}

// Start starts the client, and sees one change arrive. Only then is it sure to
// be past its list and on the watch that a fault is meant for.
func (s *Scene) Start() {
	s.Launch()
	s.Synced()
	Must(s.T, s.Writer.Modify(s.T.Context(), "changing", 0))
	CatchUp(s.T, s.Client, s.Writer, s.before)
}

// AwaitLive waits until the client says that it is live.
func (s *Scene) AwaitLive() { awaitLive(s.T, s.Client, time.Now()) }

// Round makes every kind of change, once.
func (s *Scene) Round() { Must(s.T, s.Writer.Round(s.T.Context())) }

// Churn makes every kind of change, from now until the scene is judged.
func (s *Scene) Churn() {
	s.stopChurn = s.Writer.Churn(s.T.Context(), roundPause)
	s.T.Cleanup(func() { _ = s.stopChurn() }) // judge reports the error, if the test gets that far
}

// Outage lets d pass, during which the caller keeps the server from serving.
func (s *Scene) Outage(d time.Duration) {
	from := time.Now()
	Must(s.T, Sleep(s.T.Context(), d))
	s.outages = append(s.outages, check.Outage{From: from, To: time.Now()})
}

// RecoversWithin checks that a change written now has been delivered, and the
// client is live, within limit. Its own status is not enough: a stalled client
// believes that it is live.
func (s *Scene) RecoversWithin(limit time.Duration) {
	from := time.Now()
	Must(s.T, s.Writer.Create(s.T.Context(), "marker", nil))
	awaitClient(s.T, s.Client, func() error {
		if !slices.ContainsFunc(s.Client.Delivered(), func(e check.Event) bool { return e.Name == s.Target.objectName("marker") }) {
			return fmt.Errorf("%w: nothing has come since the fault", check.ErrPersistent)
		}
		return nil
	})
	s.AwaitLive()
	s.within("live again", time.Since(from), limit)
}

func (s *Scene) within(what string, took, limit time.Duration) {
	report := s.T.Logf
	if took > limit {
		report = s.T.Errorf
	}
	report("%s after %v; the limit is %v", what, took.Round(time.Millisecond), limit)
}
