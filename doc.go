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
// While a namespace that has just joined a selector is being listed, List and ByIndex lack its
// objects. The objects of a CRD that was removed during a stop stay, and the status says why.
//
// A restart audits each stream before it is ready. Of more than 5,000 kept objects, only the first
// 500 are compared by then, so a restore of etcd may be found some seconds after the stream is
// ready.
//
// # Decoding
//
// T gets the value that apimachinery's decoder gives: names are case-sensitive, unknown fields are
// skipped, and a whole number in an interface is an int64. A type of k8s.io/api keeps its
// apiVersion and kind.
//
// # Credentials
//
// The token, certificate and authority files that a configuration names are read for each request.
// A configuration does not know its kubeconfig: to follow that, set [ClusterOptions.Reload], which
// must choose the same context each time. An AuthProvider of your own sees each request, must
// return when its context ends, and is not replaced by Reload.
//
// A credential plugin runs once for a Cluster. The clients made from [Healer.Config] also call it
// themselves, through client-go. So with a Healer, a plugin that hangs is not started again, and
// only fails /livez. Its message is then only on standard error, and client-go may log output that
// it cannot decode.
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
//
// # Limits
//
// The budget checks each resource on each connection. It is enough to find a stalled stream in 90 s
// with about 20 of those. It finds a stuck watch cache or a restore in 2 minutes with about 50, or
// with 10 beside ten quiet streams. After an outage, the audits of more than ten streams wait for
// it, at about 25 a minute, until one has found a restore. Behind a balancer of single requests,
// the failure of one API server looks like stalled streams, which move at about a dozen a minute.
//
// Whatever the server answers, one stream makes at most 15 requests and one more each second,
// besides later pages and discovery. With a MaxSilence under 4 s, it is two each second.
//
// These cases are found late, or not at all:
//
//   - A server that answers on time but leaves out events looks live until the next audit. That
//     looks like a restore, so a rollback may be logged, and an object that differs at the same
//     version comes again as Inferred.
//   - A restore of etcd under a running server is found only with the right to list, and only while
//     etcd is behind the server's cache. After that, every read gives the cache's wrong answer.
//   - New writes can hide a restore that fits into one long list, into a stall behind a gateway, or
//     into handler calls of less than MaxSilence each. Until the next routine audit, a watched
//     change may skip earlier ones without being Inferred. A restore is missed if its only trace is
//     an object rewritten at the same version.
//   - A server with no history gives the net difference at each new watch. Such a list is no gap if
//     it begins within 5 s of a working watch. If its lists have a version, a change just before a
//     watch may wait for an audit, until the stream has seen that there is no history.
//   - A server that ignores a watch's timeout and sends nothing at all looks stalled, until its
//     first event.
//   - When a namespace leaves the selection, a few later changes may come before its deletions.
package steadywatch
