// Package stream follows one resource in one namespace scope, without end.
//
// One goroutine runs a stream (run.go). It makes an attempt: it resolves the resource, lists
// (list.go) or watches (watch.go). The machine turns the outcome into a step, and the stream
// takes that (step.go). Changes go to the [Consumer] on that goroutine. While the consumer is
// slow, the response is read ahead, under one limit for the process (readahead.go).
//
// These files decide, and read no clock and no socket:
//   - machine.go has the states. listing.go and watching.go choose what follows an attempt in each.
//   - failures.go sets the delay after a failure, and says when a retry must wait for the budget.
//   - path.go chooses the encoding and the HTTP version, and learns when a gateway cuts watches.
//   - auditor.go decides when to compare the ledger with the server, and what the result means.
//
// These find the failures that give no error:
//   - proof.go chooses how a quiet stream gets proof of life. plan.go sets the length of each watch
//     from that, and renew.go ends one that is silent for too long.
//   - silence.go reports a stream that has no proof within its bound.
//   - rollback.go has all that follows from a restore of etcd.
//   - audit.go compares a list with the ledger, and audit_loop.go runs that beside the watch.
//   - monitored.go connects the stream to the monitor, which checks the server for all streams.
//
// A 410 Gone has the cause [api.Expired]. After one, [machine.watchFailed] chooses a list,
// and [Stream.list] delivers how that differs from the ledger. A 410 for a continue token
// restarts the list ([pager.failed]). One for a replay skips the replay ([Stream.watch]).
//
// The proxy uses a stream through [ProxyHooks], and retries other requests with a [Retrier].
package stream
