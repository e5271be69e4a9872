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
// A stream is one resource in one namespace, or in all of them. An audit compares what a stream has
// delivered with a new list, to find missed changes: see [Options.AuditEvery].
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
// Reads can be incomplete or old in three cases:
//
//   - A namespace has just begun to match the selector. Its objects are missing until it is listed.
//   - A CRD was removed between two runs. Its objects stay, and [Watcher.Status] says why.
//   - etcd was restored between two runs. A stream is audited before it is ready, but if it keeps
//     over 5,000 objects, only the first 500 are compared by then. The rest follow in seconds.
//
// # Decoding
//
// An object of type T gets the value that apimachinery's decoder gives: names are case-sensitive,
// unknown fields are skipped, and a whole number in an interface is an int64. A type of k8s.io/api
// keeps its apiVersion and kind.
//
// # Credentials
//
// The token, certificate and authority files that a configuration names are read for each request.
// A configuration does not know its kubeconfig: to follow that, set [ClusterOptions.Reload], which
// must choose the same context each time. An AuthProvider of your own sees each request, must
// return when its context ends, and is not replaced by Reload.
//
// One run of a credential plugin serves a whole [Cluster]. But the clients made from [Healer.Config]
// also run it themselves, through client-go. So with a Healer, a plugin that hangs is not started
// again, and only fails /livez. Its messages go only to standard error, and client-go may log any of
// its output that does not decode.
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
// # The request budget
//
// All idle and failing streams of a [Cluster] share 40 requests a minute. These pay for one check of
// the server for each resource on each connection, so with many resources, failures are found later.
// The budget is enough to:
//
//   - find a stalled stream in 90 s, with about 20 resources;
//   - find a stuck watch cache or a restore of etcd in 2 minutes, with about 50 resources, or with
//     10 while ten streams are quiet;
//   - audit about 25 streams a minute after an outage, if there are more than ten. Once one has
//     found a restore, the others do not wait;
//   - move about a dozen streams a minute away from a failed API server, if a balancer spreads
//     single requests over the servers.
//
// Whatever the server answers, one stream makes at most 15 requests at once and then one a second,
// besides later pages and discovery. With a MaxSilence under 4 s, it is two a second.
//
// # Limits
//
// A few faults are found late, or not at all:
//
//   - A server that answers on time but leaves out events looks live until the next audit. To the
//     audit it looks like a restore of etcd. So a rollback may be logged, and an object that differs
//     at the same version comes again as Inferred.
//   - If etcd is restored under a running server, that is found only with the right to list, and
//     only while etcd is behind the server's cache. After that, every read gives the cache's wrong
//     answer.
//   - New writes can hide a restore that happens during one long list, a stall behind a gateway, or
//     handler calls of less than MaxSilence each. Until the next routine audit, a watched change may
//     then skip earlier ones without being Inferred.
//   - A restore is missed if its only trace is an object rewritten at the same version.
//
// Some cases are reported inexactly:
//
//   - A list that begins within 5 s of a working watch is not counted as a gap if it finds no
//     difference. Most renewals of an idle stream of Events need such a list.
//   - A server with no history gives only the net difference at each new watch, and no list in those
//     5 s counts as a gap. Until the stream has learned that there is no history, a change just
//     before a watch may wait for an audit.
//   - A server that ignores a watch's timeout and sends nothing at all looks stalled, until its
//     first event.
//   - When a namespace leaves the selection, a few later changes may come before its deletions.
package steadywatch
