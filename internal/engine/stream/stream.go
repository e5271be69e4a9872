package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
)

// Config is what all streams of one resource have in common.
type Config struct {
	Client         *api.Client
	Monitor        *monitor.Monitor
	Labels, Fields string

	// Media lists the representations that the consumer can take, best first.
	Media []api.Media

	// PaceRetriesOnly exempts all requests but retries from the client's shared rate.
	PaceRetriesOnly bool

	Extra      api.Extra
	PagedLists bool // never ask for a streaming list

	// Relocate finds a resource again after a 404. An [api.Error] is retried, and
	// any other error ends the stream.
	Relocate func(context.Context, api.Resource) (api.Resource, error)

	// KeepBodies keeps each object's last body in the ledger.
	KeepBodies bool

	// MaxSilenceSet says that the user chose MaxSilence. Only the default may grow to save requests.
	MaxSilence    time.Duration
	MaxSilenceSet bool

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
	config    Config
	resource  api.Resource
	namespace string
	consumer  Consumer
	counters  *Counters

	ledger     *ledger.Ledger
	checkpoint Checkpoint
	unread     Unread
	doubt      doubt // about the checkpoint that it starts from

	machine  machine
	auditor  auditor
	audits   audits
	prover   prover
	deselect deselectState

	member   *monitor.Member // while it runs
	report   *reporter
	watchdog watchdog
	ahead    readAhead
	pace     *pace
	queue    api.Queue // in which it has waited for a failure to end

	watchedUntil time.Time   // when the last watch ended that did not fail
	readsByWatch atomic.Bool // see [source.answersWatch]

	// For a proxy.
	client         Client
	ledgerDisabled bool // the ledger is to be given up
	positionOnly   bool // and has been

	// Reused for every change.
	key    []byte
	change Change
}

// New returns a stream that has not started.
func New(config Config, scope Scope) *Stream {
	t := timing(config.MaxSilence)
	s := &Stream{
		config: config, resource: scope.Resource, namespace: scope.Namespace, consumer: scope.Consumer, counters: scope.Counters,
		ledger: scope.Ledger, checkpoint: scope.Checkpoint, unread: scope.Unread,
		machine:  newMachine(config, scope.Checkpoint),
		auditor:  newAuditor(config.AuditEvery, t, time.Now()),
		prover:   newProver(config, scope.Resource),
		deselect: deselectState{asked: make(chan struct{})},
		report:   newReporter(config, scope.Resource.GroupResource().String(), scope.Namespace),
		pace:     newPace(t),
		client:   Client{Hooks: defaultHooks{}},
	}
	s.report.resolved(scope.Resource)
	s.report.enter(s.machine.state.name())
	s.report.moved(&s.checkpoint)
	if !scope.Checkpoint.ResourceVersion.IsZero() {
		s.doubt = doubtAll
	}
	return s
}

// Status returns a snapshot. It may be called from any goroutine.
func (s *Stream) Status() Status {
	status := s.report.snapshot()
	status.Objects = s.ledger.Len()
	s.ahead.addLag(&status)
	return status
}

// Run follows the resource until ctx ends, the consumer fails, the stream is deselected, or the
// server refuses in a way that no retry can fix. It never returns nil.
func (s *Stream) Run(ctx context.Context) error {
	s.member = s.config.Monitor.Join(monitored{s}, s.selection(), !s.config.MaxSilenceSet)
	defer s.member.Leave()
	defer s.report.startSilenceTimer()()
	defer s.ahead.run(ctx, s.report)()
	s.audits.alarm = time.AfterFunc(never, s.watchdog.interruptWhenIdle)
	defer s.audits.alarm.Stop()
	defer s.stopAudit()
	defer s.machine.history.closeWatch()
	s.resolveDoubt(s.doubt)

	mayWatch := false
	for s.watchdog.clearInterrupt(); !s.deselect.due(); s.watchdog.clearInterrupt() {
		if s.client.timedOut() && !s.HasBacklog() {
			return context.DeadlineExceeded
		}
		o, st, err := s.attempt(ctx)
		if err != nil {
			return err
		}
		s.queue = cmp.Or(st.queue, releaseQueue(s.config.Client, s.queue, o))
		if err := s.take(ctx, o, st); err != nil {
			return err
		}
		mayWatch = o.err == nil || o.err.RetryAfter == 0
	}
	return s.drain(ctx, mayWatch)
}

// attempt makes one try at what the machine's state requires, and has the machine take its
// outcome. Its error is one that ends the stream; failures of the server are in the outcome.
func (s *Stream) attempt(ctx context.Context) (outcome, step, error) {
	if err := s.prepareAttempt(ctx); err != nil {
		return outcome{}, step{}, err
	}
	began := outcome{state: s.machine.state.name(), began: time.Now()}
	s.report.enter(began.state)

	switch state := s.machine.state.(type) {
	case *resolving:
		o := began
		o.verb = "find"
		if err := o.end(ctx, s.relocate(ctx, state)); err != nil {
			return o, step{}, err
		}
		return o, s.machine.afterResolve(state, o), nil
	case *listing:
		o := listOutcome{outcome: began}
		o.verb = "list"
		if err := o.end(ctx, s.list(ctx, state, &o)); err != nil {
			return o.outcome, step{}, err
		}
		o.required = s.checkpoint.needsList()
		return o.outcome, s.machine.afterList(state, o), nil
	case *watching:
		o := watchOutcome{outcome: began}
		o.verb = "watch"
		if err := o.end(ctx, s.watch(ctx, state, &o)); err != nil {
			return o.outcome, step{}, err
		}
		if f, ok := s.findings(); ok {
			s.auditor.watchEnded(o, f)
		}
		return o.outcome, s.machine.afterWatch(state, o), nil
	}
	panic("stream: unknown state")
}

// end completes an outcome with the attempt's error. It returns one that is not the server's failure.
func (o *outcome) end(ctx context.Context, err error) error {
	o.ended = time.Now()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	o.err, _ = err.(*api.Error) //nolint:errorlint // A consumer's error may wrap one.
	if o.interrupted = errors.Is(err, errInterrupted); o.interrupted || o.err != nil {
		return nil
	}
	return err
}

// prepareAttempt lets the monitor and the auditor change the state, and waits for the shared rate.
func (s *Stream) prepareAttempt(ctx context.Context) error {
	if w, ok := s.machine.state.(*watching); ok {
		if err := s.poll(ctx, w, !w.unproven); err != nil && !errors.Is(err, errInterrupted) {
			return err
		}
	}
	s.listBeforeWatch()
	paced := false
	switch state := s.machine.state.(type) {
	case *listing:
		if paced = true; s.positionOnly {
			s.checkGap(ledger.Version{}, time.Now(), state.resume != nil)
			return ErrGap
		}
	case *watching:
		paced = state.unproven
	}
	// Streams share one search for their resource, which paces itself.
	if paced && (!s.config.PaceRetriesOnly || s.machine.failures.count > 0) {
		return s.config.Client.Pace(ctx)
	}
	return nil
}

// poll is called before each watch and after each event, when the server is known not to be
// frozen. It returns errInterrupted if the stream must list.
func (s *Stream) poll(ctx context.Context, w *watching, proven bool) error {
	if s.deselect.due() {
		return nil
	}
	if _ = s.takeNews(); s.machine.state != state(w) {
		return errInterrupted
	}
	return s.pollAudit(ctx, w, proven)
}

// take carries out a step.
func (s *Stream) take(ctx context.Context, o outcome, st step) error {
	if s.report.consumerWasSlow() {
		st.doubt = doubtAll // What it read was buffered, and a whole restore may have passed unseen.
	}
	if o.err == nil {
		s.resolveDoubt(st.doubt)
		return nil
	}
	s.member.Failed(isRefusal(queueOf(o.err.Cause)))
	if o.state == Watching && st.doubt != noDoubt && !s.checkpoint.ResourceVersion.Ordered() {
		st.doubt = doubtAll // Such a server may keep no history at all.
	}
	s.resolveDoubt(st.doubt)

	err := fmt.Errorf("%s %s: %w", o.verb, s.report.name, o.err)
	failure := Failure{State: o.state, Verb: o.verb, Err: o.err}
	if st.fatal != "" {
		failure.fatal = fmt.Errorf("%s: %w", st.fatal, err)
	}
	if err := s.client.Hooks.Failed(failure); err != nil {
		return err
	}
	s.counters.Failed(o.err.Cause)
	if st.redial {
		s.config.Client.Redial(s.machine.failures.redialAge(o, s.machine.timing))
	}
	s.report.failed(o, err, st)

	if l, ok := s.machine.state.(*listing); ok && st.trustList {
		s.trustList(l, o.err)
	} else if ok && o.state == Watching && l.resume != nil {
		s.report.logLimited(slog.LevelWarn, "watch makes no progress; listing instead")
	}
	if err := pause(ctx, s.config.Client, o.err, st, s.deselect.asked); err != nil {
		return err
	}
	if w, ok := s.machine.state.(*watching); ok && st.tryList {
		if st.queue != "" {
			s.config.Client.Budget().Spend()
		}
		s.tryList(ctx, w)
	}
	return nil
}

// tryList finds out whether the server answers a list, while it fails watches.
func (s *Stream) tryList(ctx context.Context, w *watching) {
	from := s.sideSource(s.machine.timing.progress())
	if _, err := from.serverVersion(ctx); err == nil {
		w.stuck.listWorked, w.stuck.failures = time.Now(), 0
	}
}

func (s *Stream) relocate(ctx context.Context, r *resolving) error {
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
		s.resource = resource
		s.report.resolved(resource)
		if l, ok := r.then.(*listing); ok {
			l.pager = pager{}
		}
	}
	return nil
}

// selection returns what the stream follows, as the path lets it ask for that.
func (s *Stream) selection() api.Selection {
	media, http1 := s.machine.path.variant(s.config.Media)
	return api.Selection{
		Resource: s.resource, Namespace: s.namespace, Labels: s.config.Labels, Fields: s.config.Fields,
		Media: media, HTTP1: http1, Extra: s.config.Extra,
	}
}

func (s *Stream) source(l limits) *source {
	return &source{
		client: s.config.Client, selection: s.selection(), limits: l, watchdog: &s.watchdog, ahead: &s.ahead, pace: s.pace,
		hooks: s.client.Hooks, answered: s.answered, streams: !s.machine.path.noStreaming && !s.config.PagedLists,
	}
}

// sideSource returns a source of metadata that can be used beside the watch.
func (s *Stream) sideSource(stallAfter time.Duration) source {
	from := *s.source(limits{stallAfter: stallAfter})
	from.watchdog, from.hooks, from.answered, from.selection.Media = new(watchdog), defaultHooks{}, nil, api.Metadata
	from.ahead = nil
	return from
}
