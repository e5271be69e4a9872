package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Config is what all streams of one resource have in common.
type Config struct {
	Client         *api.Client
	Labels, Fields string

	// Media lists the representations that the consumer can take, best first.
	Media []api.Media

	// PaceRetriesOnly exempts all requests but retries from the client's budget.
	PaceRetriesOnly bool

	Extra      api.Extra
	PagedLists bool // never ask for a streaming list

	// Relocate finds a resource again after a 404. An [api.Error] is retried, and
	// any other error ends the stream.
	Relocate func(context.Context, api.Resource) (api.Resource, error)

	// KeepBodies keeps each object's last body in the ledger.
	KeepBodies bool

	MaxSilence time.Duration
	AuditEvery time.Duration // not positive: only after a sign of lost events
	Logger     *slog.Logger
}

// Scope is how one stream differs from the others of its resource.
type Scope struct {
	Resource  api.Resource
	Namespace string

	// Ledger and Checkpoint are where the stream starts from.
	Ledger     *ledger.Ledger
	Checkpoint Checkpoint
	Unread     Unread

	Consumer Consumer
	Counters *Counters
}

// Stream follows one resource in one namespace scope.
type Stream struct {
	config         Config
	resource       api.Resource
	namespace      string
	ledger         *ledger.Ledger
	checkpoint     Checkpoint
	unread         Unread
	consumer       Consumer
	counters       *Counters
	hooks          ProxyHooks
	auditState     AuditState
	ledgerDisabled bool // the ledger is to be given up
	positionOnly   bool // and has been

	machine  machine
	report   *reporter
	watchdog watchdog
	pace     *pace
	pager    pager      // of the list in progress
	altered  alteration // the same
	auditor  auditor
	deselect deselectState

	// Reused for every change.
	key    []byte
	change Change
}

// New returns a stream that has not started.
func New(config Config, scope Scope) *Stream {
	s := &Stream{
		config:     config,
		resource:   scope.Resource,
		namespace:  scope.Namespace,
		ledger:     scope.Ledger,
		checkpoint: scope.Checkpoint,
		unread:     scope.Unread,
		consumer:   scope.Consumer,
		counters:   scope.Counters,
		hooks:      defaultHooks{},
		pace:       newPace(timing(config.MaxSilence)),
		machine:    newMachine(config, scope.Checkpoint),
		report:     newReporter(config, scope.Resource.GroupResource().String(), scope.Namespace),
		auditor:    auditor{every: config.AuditEvery, timing: timing(config.MaxSilence)},
		deselect:   deselectState{asked: make(chan struct{})},
	}
	s.report.resolved(scope.Resource)
	s.report.enter(s.machine.state)
	s.report.moved(scope.Checkpoint.ResourceVersion)
	s.auditor.schedule(config.AuditEvery)
	if !scope.Checkpoint.ResourceVersion.IsZero() {
		s.auditor.require(auditFull)
	}
	return s
}

// Status returns a snapshot. It may be called from any goroutine.
func (s *Stream) Status() Status {
	status := s.report.snapshot()
	status.Objects = s.ledger.Len()
	return status
}

// Run follows the resource until ctx ends, the consumer fails, the stream is deselected, or the
// server refuses in a way that no retry can fix. It never returns nil.
func (s *Stream) Run(ctx context.Context) error {
	defer s.report.startSilenceTimer()()
	defer s.auditor.stop()
	var o outcome
	for s.watchdog.clearInterrupt(); !s.deselect.due(); s.watchdog.clearInterrupt() {
		var err error
		if o, err = s.attempt(ctx); err != nil {
			return err
		}
		if err := s.take(ctx, o, s.machine.next(o)); err != nil {
			return err
		}
	}
	return s.drain(ctx, o)
}

// attempt makes one try at what the machine's state requires. Its error is one
// that ends the stream; failures of the server are in the outcome.
func (s *Stream) attempt(ctx context.Context) (outcome, error) {
	if err := s.pollAudit(ctx, !s.machine.unproven); errors.Is(err, errRepair) {
		s.machine.repair()
	} else if err != nil {
		return outcome{}, err
	}
	if s.machine.state == Listing && s.positionOnly {
		return outcome{}, ErrGap
	}
	if s.machine.paced() && (!s.config.PaceRetriesOnly || s.machine.failures > 0) {
		if err := s.config.Client.Pace(ctx); err != nil {
			return outcome{}, err
		}
	}
	s.report.enter(s.machine.state)

	o := outcome{state: s.machine.state, began: time.Now()}
	var err error
	switch o.state {
	case Resolving:
		err = s.relocate(ctx)
	case Listing:
		err = s.list(ctx, &o)
	case Watching:
		err = s.watch(ctx, &o)
	case BackingOff, Stopped:
		panic("stream: no attempt is made while " + o.state)
	}
	o.ended, o.needsList = time.Now(), s.checkpoint.HasPendingList() || s.checkpoint.needsResync()

	if ctx.Err() != nil {
		return o, context.Cause(ctx)
	}
	switch failure, ok := err.(*api.Error); { //nolint:errorlint // A consumer's error may wrap one.
	case ok:
		o.err = failure
	case errors.Is(err, errInterrupted), errors.Is(err, errRepair):
		o.interrupted = true
	default:
		return o, err
	}
	return o, nil
}

// take carries out a step.
func (s *Stream) take(ctx context.Context, o outcome, st step) error {
	if o.state == Watching {
		s.auditor.watchEnded(o)
	}
	s.auditor.require(st.audit)
	if s.report.consumerWasSlow() {
		s.auditor.require(auditFull) // What it read was buffered, and a whole restore may have passed unseen.
	}
	if o.err == nil {
		return nil
	}
	err := fmt.Errorf("%s %s: %w", o.verb(), s.report.name, o.err)
	failure := Failure{State: o.state, Verb: o.verb(), Err: o.err}
	if st.fatal != "" {
		failure.fatal = fmt.Errorf("%s: %w", st.fatal, err)
	}
	if err := s.hooks.Failed(failure); err != nil {
		return err
	}
	s.counters.Failed(o.err.Cause)
	if o.state == Watching && st.audit > auditNone && !s.checkpoint.ResourceVersion.Ordered() {
		s.auditor.require(auditFull) // Such a server may keep no history at all.
	}
	if st.stuck {
		s.auditor.force()
	}
	if st.trustList {
		if s.machine.expired { // Otherwise an audit has logged it already.
			s.report.logLimited(slog.LevelWarn, "list contradicts the past; the server may have been restored", "error", o.err)
		}
		s.checkpoint.trustNextList()
		s.pager.restart()
	}
	if st.redial {
		s.config.Client.Redial(o.ended.Sub(o.began))
	}
	s.report.failed(o, err, st)
	return pause(ctx, s.config.Client, o.err, st.delay, s.deselect.asked)
}

func (s *Stream) relocate(ctx context.Context) error {
	if err := s.pace.waitRetryAfter(ctx, search); err != nil { // The search has a budget of its own.
		return err
	}
	resource, err := s.config.Relocate(ctx, s.resource)
	s.pace.answered(search, err)
	if api.CauseOf(err) == api.NotFound && s.checkpoint.PendingList == Initial && s.ledger.Len() == 0 {
		s.checkpoint.PendingList = Late
	}
	if err != nil {
		return err
	}
	if resource != s.resource {
		s.config.Logger.Info("resource is now served differently", "stream", s.report.name, "version", resource.Version)
		s.resource, s.pager = resource, pager{}
		s.report.resolved(resource)
	}
	return nil
}

// rolledBack accepts that the server has gone back in time. Its version numbers
// will be used again, so event IDs need a new epoch.
func (s *Stream) rolledBack(evidence error) {
	s.report.logLimited(slog.LevelWarn, "server went back in time; listing what differs", "error", evidence)
	s.counters.Add(func(c *Counts) { c.Rollbacks++ })
	s.checkpoint.trustNextList()
	s.checkpoint.Forget()
	s.checkpoint.Epoch++
	// That explains what an audit has found, so the watch has not lost events.
	s.auditor.repairs = 0
	s.report.setMissingEvents(nil)
}

// source returns the stream's selection, requested with the present strategy.
func (s *Stream) source(l limits) *source {
	media, http1 := s.machine.strategy.variant(s.config.Media)
	return &source{client: s.config.Client, limits: l, watchdog: &s.watchdog, pace: s.pace, hooks: s.hooks, setMedia: s.setMedia, selection: api.Selection{
		Resource: s.resource, Namespace: s.namespace, Labels: s.config.Labels, Fields: s.config.Fields,
		Media: media, HTTP1: http1, Extra: s.config.Extra,
	}}
}

// sideSource returns a source of metadata that can be used beside the watch.
func (s *Stream) sideSource(stallAfter time.Duration) source {
	from := *s.source(limits{stallAfter: stallAfter})
	from.watchdog, from.hooks, from.selection.Media = new(watchdog), defaultHooks{}, api.Metadata
	return from
}

// credentialsPoll is how often refused credentials are looked at again.
const credentialsPoll = 250 * time.Millisecond

// pause backs off. It ends early if refused credentials are replaced.
func pause(ctx context.Context, client *api.Client, failure *api.Error, delay time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	var poll <-chan time.Time
	if failure.Cause == api.Unauthorized && failure.RetryAfter == 0 {
		poll = time.Tick(credentialsPoll)
	}
	for {
		select {
		case <-poll:
			if !client.Renewed(failure) {
				continue
			}
		case <-timer.C:
		case <-wake:
		case <-ctx.Done():
		}
		return context.Cause(ctx)
	}
}
