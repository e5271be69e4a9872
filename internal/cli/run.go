package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/output"
	"github.com/steadywatch/steadywatch/internal/sink"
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

// watch follows the selection until something ends it.
func watch[T any](ctx context.Context, f *follow, as form[T]) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	end := newEnding(f.exit, f.showSynced, cancel)
	opts := watcherOptions(f, as)
	if _, batches := cmp.Or(f.delivery.sink, f.printing).(sink.Flusher); batches {
		opts.Flush = end.flush
	}
	w, err := steadywatch.New(f.config, opts)
	if err != nil {
		return err
	}
	end.status = w.Status
	if f.selection.namespaceSelector != "" {
		end.expectNoEventFrom(schema.GroupResource{Resource: "namespaces"})
	}

	handle := func(_ context.Context, typed steadywatch.Event[T]) error {
		e := as.event(typed)
		if !f.conditions.pass(&e) {
			return nil
		}
		return end.deliver(ctx, &e)
	}
	run := func() error {
		release, err := f.state.open()
		if err != nil {
			return err
		}
		defer release()
		if end.outbox.sink, err = f.openSink(end); err != nil {
			return err
		}
		stop, err := f.listen.serve(ctx, f.log, "follow", w, cancel)
		if err != nil {
			return err
		}
		defer stop()
		return w.Run(ctx, handle)
	}
	return end.verdict(f.supervise(ctx, end, run))
}

// supervise calls run, with everything in place that can end it.
func (f *follow) supervise(ctx context.Context, end *ending, run func() error) error {
	if f.exit.timeout > 0 {
		defer time.AfterFunc(f.exit.timeout, func() { end.cancel(errTimeout) }).Stop()
	}
	go end.pollSync(ctx)
	go func() {
		// A command writes to standard output too, but a webhook has no use for it.
		if f.delivery.webhook.address == "" && readerLeaves(ctx, f.console.stdoutFile) {
			end.cancel(errClosedPipe)
		}
	}()
	if f.state.dir == "" && f.delivery.sink == nil {
		return await(ctx, run, &f.console.stdout, &f.console.stderr)
	}
	// There is a last flush or commit to make, so run must return.
	f.console.stdout.giveUpAfter(ctx)
	f.console.stderr.giveUpAfter(ctx)
	return run()
}

func (f *follow) openSink(end *ending) (sink.Sink, error) {
	if f.delivery.sink == nil {
		return f.printing, nil
	}
	return f.delivery.open(func(e *output.Event, cause error) {
		end.discount(e)
		f.log.Warn("event set aside", "type", e.Type, "resource", e.Resource.GroupResource().String(),
			"namespace", e.Namespace, "name", e.Name, "id", e.ID, "file", f.delivery.deadLetter, "error", cause)
	})
}
