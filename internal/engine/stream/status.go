package stream

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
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
	AsOf            time.Time // every change before it is in the ledger
	MaxSilence      time.Duration
	Lag             time.Duration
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
	current bool      // and the stream has caught up since then, so its events are of the present
	quiet   time.Time // when the silence began; zero while the consumer has the goroutine
	outage  outage.Tracker

	quietBeforePause time.Time // what quiet was when the consumer took the goroutine
	overdue          bool      // it has kept that for longer than maxSilence

	nextBound time.Duration // what status.MaxSilence becomes at the next proof
	lastEvent time.Time
	onProof   context.CancelFunc // see untilProof

	epoch     uint64 // of status.ResourceVersion
	faults    [faultKinds]error
	logLimits map[string]*rate.Limiter // by message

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
		status:    Status{Name: name, Namespace: namespace, MaxSilence: config.MaxSilence},
		nextBound: config.MaxSilence,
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

func (r *reporter) moved(to *Checkpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.ResourceVersion, r.epoch = to.ResourceVersion, to.Epoch
}

func (r *reporter) progress() monitor.Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return monitor.Progress{
		Position: r.status.ResourceVersion.Number(), Epoch: r.epoch, LastProof: r.status.LastProof, MaxSilence: r.status.MaxSilence,
	}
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
func (r *reporter) proved(conclusive bool) { r.update(func() { r.noteProof(time.Now(), conclusive) }) }

// sawEvent notes the proof that an event of a watch is. All changes from before asOf have come.
func (r *reporter) sawEvent(now, asOf time.Time) {
	r.update(func() {
		r.noteProof(now, true)
		if r.lastEvent = now; r.current {
			r.noteAsOf(asOf)
		}
	})
}

// caughtUp notes that the ledger has every change from before a time.
func (r *reporter) caughtUp(asOf time.Time) { r.update(func() { r.noteAsOf(asOf) }) }

func (r *reporter) noteAsOf(t time.Time) {
	if r.current = r.status.Synced && cmp.Or(r.faults[:]...) == nil; r.current && t.After(r.status.AsOf) {
		r.status.AsOf = t
	}
}

func (r *reporter) noteProof(now time.Time, conclusive bool) {
	r.status.LastProof, r.status.MaxSilence = now, r.nextBound
	r.quiet = r.status.LastProof
	r.serving = r.serving || conclusive
	if r.onProof != nil {
		r.onProof()
		r.onProof = nil
	}
}

func (r *reporter) synced(asOf time.Time) {
	r.update(func() {
		r.status.Synced = true
		r.noteAsOf(asOf)
	})
}

// faultKind names something that keeps a stream from being live, although it has proof of life.
type faultKind int

const (
	missingEvents faultKind = iota
	faultyCache
	faultKinds
)

// setFault keeps the stream from being live until it is called with nil.
func (r *reporter) setFault(kind faultKind, err error) {
	log := false
	r.update(func() {
		if r.faults[kind] = err; err != nil {
			log = r.notLive(api.Behind, err)
		}
	})
	if log {
		r.logger.Warn("stream is not live", "stream", r.name, "error", err)
	}
}

func (r *reporter) fault(kind faultKind) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.faults[kind]
}

// update makes a change, and then makes the stream live if all conditions for that hold.
func (r *reporter) update(change func()) {
	r.mu.Lock()
	change()
	if r.status.Live || !r.serving || !r.status.Synced {
		r.mu.Unlock()
		return
	}
	if r.status.Err = cmp.Or(r.faults[:]...); r.status.Err != nil {
		r.mu.Unlock()
		return
	}
	r.status.Live, r.status.Since = true, time.Now()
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
	r.update(func() { r.current = false })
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

// down makes the stream not live until the next proof, and reports whether to log that.
func (r *reporter) down(cause api.Cause, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serving, r.current = false, false
	return r.notLive(cause, err)
}

func (r *reporter) notLive(cause api.Cause, err error) bool {
	if r.status.Live {
		r.status.Live, r.status.Since = false, time.Now()
	}
	r.status.Err = err
	if cause == api.Broken || cause == api.Closed || cause == api.Stalled {
		cause = api.Unreachable // For the log, all failures of the connection are one cause.
	}
	return r.outage.Fail(string(cause), err)
}

func (r *reporter) hint(o outcome) string {
	status := r.snapshot()
	switch {
	case o.err.Cause == api.Unauthorized:
		return "the server does not accept the credentials; files that hold them are read again when they change"
	case o.err.Cause != api.Forbidden || o.state == Resolving:
		return ""
	}
	hint := fmt.Sprintf("check: kubectl auth can-i %s %s", o.verb, status.Resource.GroupResource())
	if status.Namespace != "" {
		return hint + " -n " + status.Namespace
	}
	return hint + " -A"
}
