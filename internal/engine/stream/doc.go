// Package stream follows one resource in one namespace scope, without end.
//
// One goroutine runs a stream (stream.go). It makes an attempt: it resolves the resource,
// lists (list.go) or watches (watch.go). Changes go to the [Consumer] on that goroutine,
// straight from the read buffer, so a slow consumer slows the reading and costs no memory.
//
// Decisions are made in these places:
//   - machine.go chooses the next attempt and the delay before it, and does no I/O.
//   - strategy.go chooses the encoding, the HTTP version, and pages or a streaming list.
//   - auditor.go decides when to compare the ledger with the server, and what the result means.
//   - list.go and audit.go find a rollback, and [Stream.rolledBack] accepts it.
//
// A 410 Gone has the cause [api.Expired]. After one, [machine.watchFailed] chooses a list,
// and [Stream.list] delivers how that differs from the ledger. A 410 for a continue token
// restarts the list ([pager.failed]). One for a replay skips the replay ([Stream.watch]).
//
// The proxy uses a stream through [ProxyHooks], and retries other requests with a [Retrier].
package stream
