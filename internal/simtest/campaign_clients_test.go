package simtest_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/transport"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
)

// Write takes a line of the client's log.
func (s *campaign) Write(line []byte) (int, error) {
	_, rest, _ := strings.Cut(strings.TrimSpace(string(line)), " ") // the time
	s.note("%s", rest)
	return len(line), nil
}

func (s *campaign) logger() *slog.Logger { return slog.New(slog.NewTextHandler(s, nil)) }

func (s *campaign) deliver(e check.Event) {
	s.note("    %v inferred=%t %s", e, e.Inferred, e.AlertKey)
	e.At = time.Now()
	s.delivered.Add(e)
}

// notForBuiltIn are the faults that never meet a built-in resource, which needs no discovery.
var notForBuiltIn = []string{"stale-discovery", "failing-discovery", "hanging-discovery", "empty-continue", "late-crd"}

// disruptionsBut returns the disruptions of the path and the server, without those named.
func disruptionsBut(names ...string) []disruption {
	return without(slices.Concat(pathDisruptions, serverDisruptions, []disruption{restore}), names...)
}

func without(all []disruption, names ...string) []disruption {
	return slices.DeleteFunc(all, func(h disruption) bool { return slices.Contains(names, h.name) })
}

func relistsOf(stats []steadywatch.Stats) (n uint64) {
	for _, s := range stats {
		n += s.Relists
	}
	return n
}

// A setup has the options in which the campaign's Watchers differ.
type setup struct {
	store, keep, batch bool
	receivers          bool // each stream has its own, as for a webhook
}

// A program runs a Watcher. The campaign's record holds what its receiver has taken,
// less what a crash has left uncommitted, and so must read as one unbroken run.
type program[T any] struct {
	*campaign
	setup
	*memoryStore
	watcher *steadywatch.Watcher[T]
	stop    func() error

	crashed   func() // notes that a run has ended with events that are not committed
	restarted func() // begins the next run

	pending     testkit.List[check.Event] // until Flush
	replayed    testkit.List[check.Event]
	uncommitted atomic.Int64 // events at the end of the record
	covered     int64        // of them, by the commit that is being tried
	retrying    bool

	failures, flushFailures atomic.Int32 // still to come
	delay                   atomic.Int64 // of the next call
	heldUntil               atomic.Pointer[time.Time]
}

func watching[T any](h setup) func(*campaign) campaignClient {
	return func(s *campaign) campaignClient { return startProgram(s, h, steadywatch.Options[T]{}) }
}

func startProgram[T any](s *campaign, h setup, opts steadywatch.Options[T]) *program[T] {
	p := &program[T]{campaign: s, setup: h, memoryStore: newStore()}
	p.crashed, p.restarted = p.undoUncommitted, p.launch
	opts.Resources, opts.Namespaces, opts.LabelSelector = s.resource.ShortNames, s.namespaces, visible
	opts.KeepObjects, opts.Logger = h.keep, s.logger()
	if h.store {
		opts.Store = p
	}
	if h.batch && !h.receivers {
		opts.Flush = p.receiver(&p.pending).Flush
	}
	p.watcher = testkit.Value(steadywatch.New(s.c.config, opts))
	p.launch()
	s.t.Cleanup(func() { _ = p.stop() })
	return p
}

func (p *program[T]) receiver(pending *testkit.List[check.Event]) dispatch.Receiver[steadywatch.Event[T]] {
	return dispatch.Receiver[steadywatch.Event[T]]{
		Handle: func(ctx context.Context, e steadywatch.Event[T]) error { return p.handle(ctx, e, pending) },
		Flush:  func(context.Context) error { return p.flush(pending) },
	}
}

func (p *program[T]) launch() {
	ctx, cancel := context.WithCancel(context.Background())
	if p.receivers {
		ctx = dispatch.WithReceivers(ctx, func() dispatch.Receiver[steadywatch.Event[T]] { return p.receiver(new(testkit.List[check.Event])) })
	}
	ended := make(chan error)
	go func() {
		err := p.watcher.Run(ctx, p.receiver(&p.pending).Handle)
		line := check.Timeline{Ended: ctx.Err() == nil || err == nil, Err: err}
		if line.Ended {
			holds(p.t, errors.Join(check.Loud(line), check.Persistent(line, 0)))
		}
		ended <- err
	}()
	p.stop = func() error { cancel(); return <-ended }
}

// handlerTime is odd, so that no event is acknowledged at the very instant of a
// commit, which would leave open whether the commit has it.
const handlerTime = 3*time.Millisecond + 7*time.Nanosecond

func (p *program[T]) handle(ctx context.Context, e steadywatch.Event[T], pending *testkit.List[check.Event]) error {
	if e.Replayed {
		p.replayed.Add(record.Event(e))
		return nil
	}
	delay := time.Duration(p.delay.Swap(0))
	failing := p.failures.Add(-1) >= 0
	if failing || delay > 0 {
		p.noteHeldUp(delay)
	}
	if err := backoff.Sleep(ctx, handlerTime+delay); err != nil || failing {
		return cmp.Or(err, errSink)
	}
	if p.batch {
		pending.Add(record.Event(e))
	} else {
		p.take(record.Event(e))
	}
	return nil
}

// noteHeldUp notes that the stream is held up on the receiving side, which is no silence.
func (p *program[T]) noteHeldUp(d time.Duration) { p.heldUntil.Store(new(time.Now().Add(d))) }

func (p *program[T]) take(e check.Event) {
	p.deliver(e)
	p.uncommitted.Add(1)
}

func (p *program[T]) flush(pending *testkit.List[check.Event]) error {
	defer pending.Keep(0)
	if p.flushFailures.Add(-1) >= 0 {
		p.noteHeldUp(0)
		return errSink
	}
	for _, e := range pending.All() {
		p.take(e)
	}
	return nil
}

func (p *program[T]) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	if !p.retrying {
		p.covered = p.uncommitted.Load()
	}
	time.Sleep(5 * time.Millisecond)
	err := p.memoryStore.Commit(ctx, puts, deletes)
	if p.retrying = err != nil; p.retrying {
		p.noteHeldUp(0)
	} else {
		p.uncommitted.Add(-p.covered)
	}
	return err
}

// restart stops the Watcher in the middle of some writes, and runs it again.
func (p *program[T]) restart(crash bool) {
	p.writeSome()
	time.Sleep(p.upTo(100 * time.Millisecond))
	if crash {
		p.fail(errors.New("the process is dead"))
	}
	if err := p.stop(); !errors.Is(err, context.Canceled) {
		p.note("%d events were not committed: %v", p.uncommitted.Load(), err)
		p.crashed()
	}
	p.uncommitted.Store(0)
	p.pending.Keep(0)
	p.retrying = false
	p.fail(nil)

	p.writeSome()
	if p.rng.IntN(4) == 0 {
		pick(p.rng, append(slices.Clip(serverDisruptions), restore)...).do(p.campaign)
	}
	time.Sleep(p.upTo(time.Minute))
	p.restarts.Add(time.Now())
	p.note("the watcher runs again")
	p.restarted()
}

func (p *program[T]) undoUncommitted() {
	p.delivered.Keep(len(p.delivered.All()) - int(p.uncommitted.Load()))
}

func (p *program[T]) disruptions() []disruption {
	all := []disruption{
		certain("handler errors", func(s *campaign) { p.failures.Store(1 + s.rng.Int32N(8)) }),
		certain("slow handler", func(s *campaign) { p.delay.Store(int64(s.upTo(time.Minute))) }),
	}
	if p.store {
		all = append(all,
			certain("restart", func(*campaign) { p.restart(false) }),
			certain("crash", func(*campaign) { p.restart(true) }),
			certain("full disk", func(*campaign) { p.fail(errors.New("the disk is full")) }))
	}
	if p.batch {
		all = append(all, certain("flush errors", func(s *campaign) { p.flushFailures.Store(1 + s.rng.Int32N(4)) }))
	}
	if p.resource.Group == "" {
		return append(all, disruptionsBut(notForBuiltIn...)...)
	}
	return append(all, disruptionsBut()...)
}

func (p *program[T]) clearFailures() {
	p.failures.Store(0)
	p.flushFailures.Store(0)
	p.delay.Store(0)
	p.fail(nil)
}

func (p *program[T]) sample() (check.Sample, bool) {
	sample := record.Sample(time.Now(), p.watcher.Status())
	return sample, !sample.Live && sample.Cause != "" || !p.heldUp()
}

func (p *program[T]) heldUp() bool {
	heldUntil := p.heldUntil.Load()
	return heldUntil != nil && time.Since(*heldUntil) <= 2*maxSilence
}

func (p *program[T]) relists() uint64     { return relistsOf(p.watcher.Stats()) }
func (*program[T]) hasInferredFlag() bool { return true }

// A reflector is a Healer's client. It watches from the last version that it was
// given, and lists again only after a 410.
type reflector struct {
	*campaign
	*healed
	remembered bool
	options    metav1.ListOptions
	objects    map[string]check.Change
	lists      atomic.Uint64
	opened     atomic.Pointer[time.Time]
}

// wrap may be nil.
func healing(memory int64, wrap transport.WrapperFunc, forms ...string) func(*campaign) campaignClient {
	return func(s *campaign) campaignClient {
		return startReflector(s, heal(s.c, pick(s.rng, forms...), steadywatch.HealOptions{MaxMemory: memory, Logger: s.logger()}, wrap), memory > 0)
	}
}

func startReflector(s *campaign, h *healed, remembered bool) *reflector {
	r := &reflector{
		campaign: s, healed: h, remembered: remembered, objects: map[string]check.Change{},
		options: metav1.ListOptions{
			LabelSelector: visible, AllowWatchBookmarks: s.rng.IntN(2) == 0, TimeoutSeconds: new(pick[int64](s.rng, 0, 45, 300)),
		},
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.t.Cleanup(cancel)
	go r.follow(ctx)
	return r
}

func (r *reflector) follow(ctx context.Context) {
	for ctx.Err() == nil {
		r.restarts.Add(time.Now())
		r.opened.Store(new(time.Now()))
		attempt := r.watchOnce
		if r.options.ResourceVersion == "" {
			attempt = r.relist
		}
		err := attempt()
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			r.options.ResourceVersion = ""
		}
		if err != nil {
			r.note("the client got %v", err)
			_ = backoff.Sleep(ctx, 2*time.Second)
		}
	}
}

func (r *reflector) watchOnce() error {
	w, err := r.open(r.options)
	if err != nil {
		return err
	}
	defer w.Stop()
	for e := range w.ResultChan() {
		if e.Type == watch.Error {
			return apierrors.FromObject(e.Object)
		}
		change := record.Change(check.Type(e.Type), e.Object.(metav1.Object))
		if r.options.ResourceVersion = change.ResourceVersion; e.Type != watch.Bookmark {
			r.apply(change)
		}
	}
	return nil
}

func (r *reflector) relist() error {
	list, err := r.list(metav1.ListOptions{LabelSelector: visible})
	if err != nil {
		return err
	}
	r.lists.Add(1)
	r.options.ResourceVersion = list.(metav1.ListInterface).GetResourceVersion()
	listed := map[string]check.Change{}
	err = meta.EachListItem(list, func(o runtime.Object) error {
		change := record.Change(check.Added, o.(metav1.Object))
		listed[change.UID] = change
		return nil
	})
	for uid, had := range maps.Clone(r.objects) {
		if _, ok := listed[uid]; !ok {
			had.Type = check.Deleted
			r.apply(had)
		}
	}
	for uid, change := range listed {
		had, known := r.objects[uid]
		if known {
			change.Type = check.Modified
		}
		if had.ResourceVersion != change.ResourceVersion {
			r.apply(change)
		}
	}
	return err
}

func (r *reflector) apply(change check.Change) {
	if r.objects[change.UID] = change; change.Type == check.Deleted {
		delete(r.objects, change.UID)
	}
	r.deliver(check.Event{Change: change})
}

// This client always names a version, so a Healer without bodies makes no list of its own but the audit.
func (r *reflector) disruptions() []disruption {
	all := disruptionsBut(notForBuiltIn...)
	if !r.remembered {
		return without(all, "expired-continue", "empty-page", "no-streaming-lists", "no-initial-events-end")
	}
	return all
}

// A Healer that has lost its snapshot works until the next gap or restore, so that is found here.
func (r *reflector) judgeStream(namespace string, round check.Round, events []check.Event) error {
	err := r.campaign.judgeStream(namespace, round, events)
	for _, s := range r.healer.Status() {
		if r.remembered && s.State == steadywatch.Watching && s.Objects == 0 {
			return errors.Join(err, errors.New("the Healer has forgotten the objects"))
		}
	}
	return err
}

func (*reflector) clearFailures() {}
func (*reflector) heldUp() bool   { return false }

// A Healer's watch is live from its opening until it fails.
func (r *reflector) sample() (check.Sample, bool) {
	streams := slices.DeleteFunc(r.healer.Status(), func(s steadywatch.Status) bool { return s.State == steadywatch.Unprotected })
	sample := record.Sample(time.Now(), streams)
	if opened := r.opened.Load(); opened != nil && opened.After(sample.LastProof) {
		sample.LastProof = *opened
	}
	return sample, len(streams) > 0
}

func (r *reflector) relists() uint64     { return r.lists.Load() + relistsOf(r.healer.Stats()) }
func (*reflector) hasInferredFlag() bool { return false }
