package rule

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/metrics"
)

// A worker is a watcher with its sink and its store. With an election each term has
// a new one, because the next leader does what a term leaves unfinished.
type worker struct {
	*rule
	term     *leader.Term // nil without an election
	delivery delivery
	store    store
	watcher  watcher
	watch    func(context.Context) error // runs the watcher

	outbox outbox   // for all streams, unless each has its own
	synced sync.Map // by streamKey
}

// A watcher is a [steadywatch.Watcher] of any type.
type watcher interface {
	metrics.Source
	BusyTime() steadywatch.BusyTime
	Handler() http.Handler
	WaitForSync(context.Context) bool
}

// newWorker does no I/O, so nothing is created or locked for a rule that the library refuses.
func (r *rule) newWorker(term *leader.Term) (w *worker, err error) {
	w = &worker{rule: r, term: term}
	w.delivery, w.store.worker = r.Destination.newSink(w), w
	w.outbox = outbox{sink: w.delivery.sink, tally: newTally(r.Exit.After-int(r.changes.Load()), r.count), showSynced: r.ShowSynced}
	if r.NamespaceSelector != "" {
		w.synced.Store(streamKey{resource: schema.GroupResource{Resource: "namespaces"}}, true) // That stream sends no event.
	}
	switch {
	case r.MetadataOnly:
		err = addWatcher(w, metadataJSON)
	case w.delivery.borrows && r.DeadLetter == "":
		err = addWatcher(w, lentJSON)
	default:
		err = addWatcher(w, rawJSON)
	}
	if err == nil {
		r.latest.Store(w)
	}
	return w, err
}

// addWatcher takes the function that turns T into JSON. No other code knows T.
func addWatcher[T any](w *worker, object func(*T) *json.RawMessage) error {
	opts := steadywatch.Options[T]{
		Resources:         w.Resources,
		Namespaces:        w.Namespaces,
		NamespaceSelector: w.NamespaceSelector,
		LabelSelector:     w.LabelSelector,
		FieldSelector:     w.FieldSelector,
		When:              over(w.Conditions.when, object),
		For:               w.For,
		SendResolved:      w.SendResolved,
		OnChange:          over(w.Conditions.onChange, object),
		FilterVersion:     w.Conditions.version,
		KeepObjects:       w.keepsObjects(),
		SkipExisting:      w.SkipExisting,
		SendSynced:        w.ShowSynced || w.Exit.OnSync,
		FlushEvery:        w.delivery.flushEvery,
		MaxHandlerTime:    w.maxSilence + w.delivery.timeout,
		AuditEvery:        w.AuditEvery,
		Logger:            w.Log,
	}
	if _, batches := w.delivery.sink.(sink.Flusher); batches {
		opts.Flush = w.flusher(&w.outbox)
		if w.DeadLetter != "" {
			const bisections = 18 // find one event in the largest batch
			opts.MaxHandlerTime = w.maxSilence + bisections*w.delivery.timeout
		}
	}
	if w.Parallel > 1 {
		opts.MaxHandlerTime += sink.MaxDepth * w.delivery.timeout
	}
	if w.State.Saved() {
		opts.Store = &w.store
	}
	typed, err := steadywatch.NewWatcher(w.cluster, opts)
	w.watcher, w.watch = typed, func(ctx context.Context) error {
		if w.delivery.concurrent && w.Parallel != 1 {
			ctx = withReceivers(ctx, w, object)
		}
		return typed.Run(ctx, func(_ context.Context, e steadywatch.Event[T]) error {
			return w.handle(ctx, &w.outbox, asJSON(&e, object))
		})
	}
	return err
}

// run opens the state and the dead-letter file, and runs the watcher.
func (w *worker) run(ctx context.Context) error {
	if w.delivery.close != nil {
		defer w.delivery.close()
	}
	closeStore, err := w.store.open(ctx)
	if err != nil {
		return err
	}
	defer w.atEndOfTerm(closeStore)()
	if w.DeadLetter != "" {
		opts := sink.DeadLetterOptions{Path: w.DeadLetter, MaxAttempts: w.MaxAttempts, Redact: w.SecretValues.apply, SetAside: w.setAside}
		if w.outbox.sink, err = sink.WithDeadLetter(w.delivery.sink, opts); err != nil {
			return fmt.Errorf("--dead-letter: %w", err)
		}
	}
	if w.Exit.OnSync {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { w.exitOnSync(ctx) })
	}
	return w.watch(ctx)
}

func (w *worker) handle(ctx context.Context, o *outbox, e *output.Event) error {
	if !w.Conditions.pass(e, w.Log) {
		return nil
	}
	e, err := w.applySecretValues(e)
	if err != nil {
		return err
	}
	return w.inTerm(func() error { return w.deliver(ctx, o, e) })
}

// setAside is called by the sink, during a delivery or a flush.
func (w *worker) setAside(e *output.Event, cause error) {
	w.outbox.tally.aside.Store(e.ID, true)
	w.monitor.counters(e.Resource.GroupResource()).deadLetters.add()
	w.logFor(e).Warn("event set aside", "file", w.DeadLetter, "error", cause)
}

func (w *worker) logFor(e *output.Event) *slog.Logger {
	return w.Log.With("type", e.Type, "resource", e.Resource.GroupResource().String(), "namespace", e.Namespace, "name", wire.Shorten(e.Name), "id", e.ID)
}

// inTerm calls do unless the term is over. Then it ends the watcher's run, with
// nothing more acknowledged.
func (w *worker) inTerm(do func() error) error {
	if w.term == nil {
		return do()
	}
	err := w.term.Check()
	if err == nil {
		if err = do(); err == nil {
			return nil
		}
	}
	if lost := w.term.Check(); lost != nil { // It also explains a call that was interrupted.
		return steadywatch.Abort(lost)
	}
	return err
}

// atEndOfTerm calls release once: when the term ends, or else when now is called.
func (w *worker) atEndOfTerm(release func()) (now func()) {
	if w.term == nil {
		return release
	}
	release = sync.OnceFunc(release)
	stop := w.term.AtEnd(release)
	return func() { stop(); release() }
}
