package stream

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// Status is a snapshot of a stream.
type Status struct {
	Name            string
	Resource        api.Resource
	Namespace       string
	State           State
	Live            bool
	Synced          bool
	Since           time.Time
	Err             error
	LastProof       time.Time
	ResourceVersion ledger.Version
	Objects         int
}

// reporter keeps a stream's status, and logs the start, changes and end of an outage.
type reporter struct {
	name       string
	maxSilence time.Duration
	logger     *slog.Logger

	mu      sync.Mutex
	status  Status
	serving bool      // the server has shown life since the last failure
	quiet   time.Time // when the silence began; zero while the consumer has the goroutine
	outage  outage.Tracker

	quietBeforePause time.Time // what quiet was when the consumer took the goroutine
	overdue          bool      // it has kept that for longer than maxSilence

	missingEvents bool
	logLimits     map[string]*rate.Limiter // by message

	// resume is r.resumeSilenceTimer, bound once so that an event allocates nothing for it.
	resume func()
}

// Name returns how a stream is called in logs and errors.
func Name(resource, namespace string) string {
	if namespace == "" {
		return resource
	}
	return fmt.Sprintf("%s in %q", resource, namespace)
}

func newReporter(config Config, resource, namespace string) *reporter {
	name := Name(resource, namespace)
	r := &reporter{
		name: name, maxSilence: config.MaxSilence, logger: config.Logger,
		status:    Status{Name: name, Namespace: namespace},
		logLimits: map[string]*rate.Limiter{},
	}
	r.resume = r.resumeSilenceTimer
	return r
}

func (r *reporter) snapshot() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

func (r *reporter) resolved(resource api.Resource) { r.update(func() { r.status.Resource = resource }) }

func (r *reporter) moved(position ledger.Version) {
	r.update(func() { r.status.ResourceVersion = position })
}

func (r *reporter) enter(state State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status.State != state {
		r.status.State, r.status.Since = state, time.Now()
	}
}

func (r *reporter) inherit(from *reporter) {
	from.mu.Lock()
	defer from.mu.Unlock()
	r.outage, from.outage = from.outage, outage.Tracker{}
}

// proved notes a sign of life. One that is not conclusive, such as a part of a
// list, keeps a stream live but does not make it so.
func (r *reporter) proved(conclusive bool) {
	r.update(func() {
		r.status.LastProof = time.Now()
		r.quiet = r.status.LastProof
		r.serving = r.serving || conclusive
	})
}

func (r *reporter) synced() { r.update(func() { r.status.Synced = true }) }

// setMissingEvents keeps the stream from being live, even if its watches end on time,
// until it is called with nil.
func (r *reporter) setMissingEvents(err error) {
	r.update(func() { r.missingEvents = err != nil })
	if err != nil && r.down(api.Behind, err) {
		r.logger.Warn("stream is not live", "stream", r.name, "error", err)
	}
}

// update makes a change, and then makes the stream live if all conditions for that hold.
func (r *reporter) update(change func()) {
	r.mu.Lock()
	change()
	if r.status.Live || !r.serving || !r.status.Synced || r.missingEvents {
		r.mu.Unlock()
		return
	}
	r.status.Live, r.status.Since, r.status.Err = true, time.Now(), nil
	lasted, announced := r.outage.End()
	r.mu.Unlock()
	if announced {
		r.logger.Info("stream is live again", "stream", r.name, "after", lasted)
	} else {
		r.logger.Debug("stream is live", "stream", r.name)
	}
}

func (r *reporter) failed(o outcome, err error, st step) {
	r.enter(BackingOff)
	attrs := []any{"stream", r.name, "error", err, "retry_in", st.delay.Round(time.Millisecond)}
	switch {
	case st.quiet && o.err.Cause == api.Expired:
		r.logLimited(slog.LevelInfo, "history expired; listing again to find what changed", "error", err)
	case !st.quiet && r.down(o.err.Cause, err):
		if hint := r.hint(o); hint != "" {
			attrs = append(attrs, "hint", hint)
		}
		r.logger.Warn("stream is not live", attrs...)
	default:
		r.logger.Debug("attempt failed", attrs...)
	}
}

// logLimited logs something that may happen again and again. After a few times it
// is logged at debug level, with a reminder now and then.
func (r *reporter) logLimited(level slog.Level, message string, attrs ...any) {
	r.mu.Lock()
	if r.logLimits[message] == nil {
		r.logLimits[message] = rate.NewLimiter(rate.Every(2*outage.Reminder), 3)
	}
	if !r.logLimits[message].Allow() {
		level = slog.LevelDebug
	}
	r.mu.Unlock()
	r.logger.With("stream", r.name).Log(context.Background(), level, message, attrs...)
}

// down makes the stream not live, and reports whether to log that.
func (r *reporter) down(cause api.Cause, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status.Live {
		r.status.Live, r.status.Since = false, time.Now()
	}
	r.serving, r.status.Err = false, err
	if cause == api.Broken || cause == api.Closed || cause == api.Stalled {
		cause = api.Unreachable // For the log, all failures of the connection are one cause.
	}
	return r.outage.Fail(string(cause))
}

func (r *reporter) hint(o outcome) string {
	status := r.snapshot()
	switch {
	case o.err.Cause == api.Unauthorized:
		return "the server does not accept the credentials; files that hold them are read again when they change"
	case o.err.Cause != api.Forbidden || o.state == Resolving:
		return ""
	}
	hint := fmt.Sprintf("check: kubectl auth can-i %s %s", o.verb(), status.Resource.GroupResource())
	if status.Namespace != "" {
		return hint + " -n " + status.Namespace
	}
	return hint + " -A"
}

// pauseSilenceTimer stops the count of silence until the returned function is called.
func (r *reporter) pauseSilenceTimer() (resume func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.quietBeforePause, r.quiet = r.quiet, time.Time{}
	return r.resume
}

func (r *reporter) resumeSilenceTimer() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.quiet = time.Now()
	r.overdue = r.overdue || !r.quietBeforePause.IsZero() && r.quiet.Sub(r.quietBeforePause) > r.maxSilence
}

// consumerWasSlow reports whether, since it was last asked, one call of the consumer has
// taken longer than MaxSilence.
func (r *reporter) consumerWasSlow() (overdue bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	overdue, r.overdue = r.overdue, false
	return overdue
}

// startSilenceTimer reports the stream as not live after MaxSilence without proof, whatever
// it is waiting for. Deadlines usually act sooner, but they grow for a slow server, and this
// limit does not.
func (r *reporter) startSilenceTimer() (stop func()) {
	r.resumeSilenceTimer()
	ctx, cancel := context.WithCancel(context.Background())
	var timer sync.WaitGroup
	timer.Go(func() {
		for wait := r.maxSilence; backoff.Sleep(ctx, wait) == nil; {
			wait = r.checkSilence()
		}
	})
	return func() {
		cancel()
		timer.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.status.State, r.status.Live, r.status.Since = Stopped, false, time.Now()
	}
}

// checkSilence returns when to check again.
func (r *reporter) checkSilence() time.Duration {
	r.mu.Lock()
	quiet, reported := r.quiet, r.status.Err != nil
	r.mu.Unlock()
	if quiet.IsZero() || reported {
		return r.maxSilence
	}
	if left := r.maxSilence - time.Since(quiet); left > 0 {
		return left
	}
	err := api.Errorf(api.Stalled, "%s: no sign of life from the server for %v", r.name, r.maxSilence)
	if r.down(err.Cause, err) {
		r.logger.Warn("stream is not live", "stream", r.name, "error", err)
	}
	return r.maxSilence
}
