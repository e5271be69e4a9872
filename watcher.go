package steadywatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/engine/group"
	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/codec"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

// Watcher follows resources and decodes their objects as T. Its methods may be
// called from any goroutine, the handler's included.
type Watcher[T any] struct {
	config  *rest.Config
	opts    Options[T]
	queries []discovery.Query
	codec   codec.Codec[T]
	tallies tallies

	running atomic.Bool
	current atomic.Pointer[run[T]] // the one under way, or the last
}

// run is what one call of Run has made.
type run[T any] struct {
	group      *group.Group[*consumer[T]]
	dispatcher *dispatch.Dispatcher[Event[T]]
	err        error // why it ended; nil until then
}

// New checks the options. It does no I/O and starts nothing.
//
// T decides what travels. A type from k8s.io/api travels as protobuf,
// metav1.PartialObjectMetadata as metadata alone, and any other struct,
// unstructured.Unstructured and json.RawMessage as JSON. There is no scheme to
// register.
//
// The Watcher makes connections of its own from cfg, and ignores its Timeout, QPS
// and content type.
func New[T any](cfg *rest.Config, opts Options[T]) (*Watcher[T], error) {
	if _, err := api.ServerURL(cfg); err != nil {
		return nil, err
	}
	w := &Watcher[T]{config: rest.CopyConfig(cfg), opts: opts.withDefaults()}
	err := w.opts.validate()
	if err != nil {
		return nil, err
	}
	if w.codec, err = codec.For[T](); err != nil {
		return nil, err
	}
	if typ := w.codec.Type; typ != (discovery.Type{}) && len(opts.Resources) > 1 {
		return nil, fmt.Errorf("%s takes one resource, not %d: for several, use Unstructured, PartialObjectMetadata or json.RawMessage", typ, len(opts.Resources))
	}
	for _, spelling := range opts.Resources {
		q, err := discovery.Parse(spelling)
		if err != nil {
			return nil, err
		}
		w.queries = append(w.queries, q)
	}
	return w, nil
}

// Run calls handler with one event at a time. nil acknowledges the event. An
// error parks that stream alone, and the event comes again after a backoff.
//
// Run never returns nil, and no failure of the server or the network ends it. It
// returns ctx's error, the error given to [Abort], or a mistake that no retry can
// mend, such as a wrong kind or unusable state. Before that it waits for the
// handler, and gives Flush and the Store 10 s for what has been acknowledged; if
// they fail, that is the error.
//
// Run may be called again once it has returned. It then starts as a new process
// would: from the Store, or from nothing.
func (w *Watcher[T]) Run(ctx context.Context, handler func(context.Context, Event[T]) error) error {
	if handler == nil {
		return errors.New("the handler is nil")
	}
	if !w.running.CompareAndSwap(false, true) {
		return errors.New("the watcher is already running")
	}
	defer w.running.Store(false)

	w.current.Store(nil)
	err := w.run(ctx, handler)
	ended := run[T]{err: err}
	if r := w.current.Load(); r != nil {
		ended.group = r.group
	}
	w.current.Store(&ended)
	return err
}

func (w *Watcher[T]) run(parent context.Context, handler func(context.Context, Event[T]) error) error {
	client, err := api.New(w.config, w.opts.MaxSilence)
	if err != nil {
		return err
	}
	defer client.Close()
	store := state.WithAliases(w.opts.Store)
	book, err := state.Load(parent, store)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	dispatcher, release := dispatch.New(ctx, dispatch.Config[Event[T]]{
		Handle: w.counted(handler), Describe: describe[T],
		Flush: w.opts.Flush, FlushEvery: w.opts.FlushEvery,
		Saved: book, Commit: commitTo(store, book), Repair: mendOf(w.opts.Store), Stop: stop,
		MaxBackoff: min(w.opts.MaxSilence, stream.DefaultMaxSilence), MaxCallTime: w.opts.MaxHandlerTime,
		Timers: &w.tallies.timers, Logger: w.opts.Logger,
	})
	defer release()
	streams := w.newGroup(client, book, dispatcher)
	w.current.Store(&run[T]{group: streams, dispatcher: dispatcher})

	var wg sync.WaitGroup
	wg.Go(func() { dispatcher.Run(ctx) })
	streams.Run(ctx, stop)
	wg.Wait()
	return verdict(parent, context.Cause(ctx), dispatcher.Close(ctx))
}

func (w *Watcher[T]) newGroup(client *api.Client, book *state.Saved, d *dispatch.Dispatcher[Event[T]]) *group.Group[*consumer[T]] {
	o := &w.opts
	return group.NewGroup(group.Config[*consumer[T]]{
		Stream: stream.Config{
			Client: client, Labels: o.LabelSelector, Fields: o.FieldSelector, Media: w.codec.Media,
			KeepBodies: o.KeepObjects, MaxSilence: o.MaxSilence, AuditEvery: o.AuditEvery, Logger: o.Logger,
		},
		Queries: w.queries, Type: w.codec.Type, Namespaces: o.Namespaces, NamespaceSelector: o.NamespaceSelector,
		Saved: book, Save: d.Save,
		Settings: state.Settings{
			Labels: o.LabelSelector, Fields: o.FieldSelector, Filter: o.filterName(), Form: w.codec.Form, Bodies: o.KeepObjects,
		},
		Counters: w.tallies.streams,
		NewConsumer: func(id state.ID, l *ledger.Ledger, writer *state.Writer) *consumer[T] {
			return &consumer[T]{
				opts: o, codec: w.codec, namespace: id.Namespace, ledger: l, writer: writer,
				dispatcher: d, trouble: d.NewRetryStatus(stream.Name(id.Resource.String(), id.Namespace)),
			}
		},
	})
}

// verdict picks Run's error from why it stopped and how its last commit went. A
// failed commit must not pass for a clean stop.
func verdict(parent context.Context, cause, closing error) error {
	cancelled := parent.Err() != nil && errors.Is(cause, context.Cause(parent))
	if abort, ok := cause.(*dispatch.AbortError); ok { //nolint:errorlint // Keep what the handler wrapped around it.
		cause = abort.Err
	}
	switch {
	case closing != nil && cancelled:
		return closing
	case closing != nil && !errors.Is(closing, cause):
		return errors.Join(cause, closing)
	case cancelled && !errors.Is(cause, parent.Err()):
		return fmt.Errorf("%w: %w", parent.Err(), cause)
	}
	return cause
}

// Abort wraps an error that a handler or Flush returns so that it ends Run, which
// returns err. The event is not acknowledged.
func Abort(err error) error {
	if err == nil {
		err = errors.New("aborted")
	}
	return &dispatch.AbortError{Err: err}
}
