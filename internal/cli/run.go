package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// A form says how objects that travel as T become JSON. Past it, nothing needs
// to know what T is.
type form[T any] struct {
	object func(*T) *json.RawMessage
	event  func(steadywatch.Event[T]) output.Event
}

func same[T any](v T) T { return v }

func (f *follow) run(ctx context.Context) error {
	if f.metadataOnly {
		return watch(ctx, f, metadataForm)
	}
	return watch(ctx, f, form[json.RawMessage]{same[*json.RawMessage], same[output.Event]})
}

func watcherOptions[T any](f *follow, as form[T]) steadywatch.Options[T] {
	return steadywatch.Options[T]{
		Resources:         f.selection.resources,
		Namespaces:        f.namespaces,
		NamespaceSelector: f.selection.namespaceSelector,
		LabelSelector:     f.selection.labelSelector,
		FieldSelector:     f.selection.fieldSelector,
		When:              over(f.conditions.when, as.object),
		OnChange:          over(f.conditions.onChange, as.object),
		FilterVersion:     f.conditions.version(),
		KeepObjects:       f.keepObjects,
		SkipExisting:      f.skipExisting,
		SendSynced:        f.showSynced || f.exit.onSync,
		Store:             f.state.option(),
		FlushEvery:        f.delivery.batch,
		MaxSilence:        f.timing.maxSilence,
		MaxHandlerTime:    f.timing.maxSilence + f.delivery.longestCall(),
		AuditEvery:        f.timing.auditEvery,
		Logger:            f.log,
	}
}

// A job is one run of follow. With --leader-elect it has a watcher for each term.
type job[T any] struct {
	*follow
	as      form[T]
	end     *ending
	watcher atomic.Pointer[steadywatch.Watcher[T]]
	term    *leader.Term // nil without an election
}

// watch follows the selection until something ends it.
func watch[T any](ctx context.Context, f *follow, as form[T]) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	j := &job[T]{follow: f, as: as, end: newEnding(f.exit, f.showSynced, cancel)}
	j.end.status = func() []steadywatch.Status { return j.watcher.Load().Status() }
	if err := j.prepare(); err != nil {
		return err
	}
	return j.end.verdict(f.supervise(ctx, j.end, func() error {
		if f.election.lease != "" {
			return j.compete(ctx)
		}
		stop, err := f.listen.serve(ctx, f.log, "follow", withOutcomes{j.watcher.Load(), &j.end.outcomes}, cancel)
		if err != nil {
			return err
		}
		defer stop()
		return j.work(ctx, f.delivery)
	}))
}

// prepare makes a watcher, and forgets all that was on its way from the last.
func (j *job[T]) prepare() error {
	opts := watcherOptions(j.follow, j.as)
	if _, batches := cmp.Or(j.delivery.sink, j.printing).(sink.Flusher); batches {
		opts.Flush = func(ctx context.Context) error { return j.fenced(func() error { return j.end.flush(ctx) }) }
	}
	if opts.Store != nil {
		opts.Store = fencedStore{opts.Store, j.fenced}
	}
	w, err := steadywatch.New(j.config, opts)
	if err != nil {
		return err
	}

	j.end.mu.Lock()
	defer j.end.mu.Unlock()
	j.watcher.Store(w)
	j.end.outbox = newOutbox(j.showSynced, j.end.count)
	clear(j.end.announced)
	if j.selection.namespaceSelector != "" {
		j.end.expectNoEventFrom(schema.GroupResource{Resource: "namespaces"})
	}
	return nil
}

// work opens the sink and the state, and runs the watcher.
func (j *job[T]) work(ctx context.Context, delivery deliveryFlags) error {
	if closer, ok := delivery.sink.(io.Closer); ok {
		defer j.atEnd(func() { _ = closer.Close() })() // What it had not flushed was not acknowledged.
	}
	release, err := j.state.open(ctx, j.term)
	if err != nil {
		return err
	}
	defer j.atEnd(release)()
	if err := j.openSink(delivery); err != nil {
		return err
	}
	return j.watcher.Load().Run(ctx, func(_ context.Context, typed steadywatch.Event[T]) error {
		e := j.as.event(typed)
		if !j.conditions.pass(&e) {
			return nil
		}
		outgoing, err := delivery.secrets.forSink(&e)
		if err != nil {
			return err
		}
		return j.fenced(func() error { return j.end.deliver(ctx, outgoing) })
	})
}

// supervise calls run, with everything in place that can end it.
func (f *follow) supervise(ctx context.Context, end *ending, run func() error) error {
	if f.exit.timeout > 0 {
		defer time.AfterFunc(f.exit.timeout, func() { end.cancel(errTimeout) }).Stop()
	}
	go end.pollSync(ctx)
	go func() {
		// A command writes to standard output too, but the other sinks have no use for it.
		if (f.delivery.sink == nil || f.delivery.command != "") && console.WaitForClose(ctx, f.console.StdoutFile) {
			end.cancel(errClosedPipe)
		}
	}()
	if f.state.dir == "" && f.delivery.sink == nil {
		return console.Await(ctx, run, f.console.Stdout, f.console.Stderr)
	}
	// There is a last flush or commit to make, so run must return.
	f.console.Stdout.GiveUpAfter(ctx)
	f.console.Stderr.GiveUpAfter(ctx)
	return run()
}

func (j *job[T]) openSink(delivery deliveryFlags) (err error) {
	j.end.mu.Lock()
	defer j.end.mu.Unlock()
	if delivery.sink == nil {
		j.end.outbox.sink = j.printing
		return nil
	}
	j.observeNATS(delivery.sink)
	j.end.outbox.sink, err = delivery.open(j.identity(), func(e *output.Event, cause error) {
		j.end.setAside(e)
		j.log.Warn("event set aside", "type", e.Type, "resource", e.Resource.GroupResource().String(),
			"namespace", e.Namespace, "name", wire.Shorten(e.Name), "id", e.ID, "file", delivery.deadLetter, "error", cause)
	})
	return err
}
