// Package steadywatch follows Kubernetes resources, and never goes quiet without
// saying so.
//
//	w, err := steadywatch.New(cfg, steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}})
//	if err != nil {
//		return err
//	}
//	return w.Run(ctx, func(ctx context.Context, e steadywatch.Event[corev1.Pod]) error {
//		if e.Err != nil {
//			return steadywatch.Abort(e.Err)
//		}
//		return record(ctx, e.Type, e.Object)
//	})
//
// # Guarantees
//
// A stream is one resource in one namespace scope.
//
//   - Complete: while the server has the history, every change is delivered.
//     When it has not, the net difference is, marked Inferred.
//   - Ordered: each object's changes come in order, and watched changes keep the
//     server's order across a stream. A name that is used again is a Deleted and
//     then an Added.
//   - Once: reconnects and relists repeat nothing. With a [Store], nor does a
//     clean restart. After a crash, only what was not committed comes again.
//   - Truthful: no deletion is inferred from a partial list, a refusal, a 404 or a
//     failed discovery.
//   - Loud: within [Status.MaxSilence] either the server has shown that it is serving
//     a stream, or the log and [Watcher.Status] say that it is not live, and why.
//   - Persistent: no failure of the server or the network ends a watch.
//   - Polite: by default, all idle or failing streams of a [Cluster] make at most 40
//     requests a minute more than informers would. Retries back off and obey Retry-After.
//   - Bounded: memory grows with the number of objects, not with time. Slow
//     handlers add at most 64 MiB of waiting events to a process.
//
// # Slow handlers
//
// The handler is called with one event at a time. When it is slow, a stream reads
// ahead into memory, so that a burst costs no history. Past the limit, events wait on
// the server; if the history is gone by then, the handler gets the net difference,
// and [Stats.Gaps] counts that. A stream whose [Status.Lag] passes MaxSilence is not
// live. There is no order between streams.
// When, OnChange, Transform and Indexes may be called concurrently.
//
// # Reading objects
//
// With [Options.KeepObjects], a [Lister] finds objects by name and by index. With a [Store]
// too, it answers after a restart even while the server is away. A handler that fills
// a map of its own needs [Options.Replay], since a restart repeats nothing.
//
// # Several Watchers
//
// [New] makes connections for one Watcher. Use a [Cluster] to share them.
//
// # Shutdown
//
// Cancel the context. [Watcher.Run] waits for the call in progress, flushes and
// commits what has been acknowledged, closes the connections that no other Watcher
// or Healer uses, and returns.
package steadywatch
