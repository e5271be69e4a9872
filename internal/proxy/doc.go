// Package proxy stands between a Kubernetes client and its server, and keeps the
// client's lists and watches from failing.
//
// [Healer.serve] gives each parsed request (request.go) to one of three files. watch.go runs
// a [stream.Stream] and writes its changes as one unbroken response. list.go retries lists
// and discovery, for a time that all requests share (outage.go). forward.go passes on all
// other requests.
//
// discovery.go asks again while discovery lacks a resource that the client was shown
// (notes.go, package shown). expect.go tells packages abandon and standby what the client does, and
// unprotected.go reports what is not healed.
//
// errors.go decides which failures reach the client. Those of an aggregated API do
// (aggregated.go). A 410 Gone on a watch does not, if the proxy has a snapshot of what the
// client has seen (snapshots.go): the stream lists, and the client gets the difference
// (difference.go). A snapshot without bodies can only find a difference. The client then gets a 410,
// and its next list is made a consistent one (list_snapshot.go).
//
// The proxy may call engine/stream, engine/ledger, and the packages under kube and support.
// It makes a stream, runs it and reads its status. In between, calls go one way: the stream
// calls [stream.Consumer] and [stream.ProxyHooks], and these never call the stream.
//
// docs/guides/proxy.md tells users what is healed. The sections below have the exact rules.
//
// # Requests
//
// Every request goes to the one API server. The proxy follows no redirect, and refuses CONNECT,
// paths with "..", and with --as a client's own impersonation. Headers such as Audit-ID and Warning
// pass both ways.
//
// # Watches and lists
//
// A watch lasts until its timeoutSeconds, or longer if a slow client has yet to get events.
// Bookmarks come only if it asked. A streaming list always gets the present state. A late 405 comes
// as an ERROR event. So does a refusal on a WebSocket that the server takes over 3 s to give: clients
// limit the time of a handshake, so the proxy has accepted it by then.
//
// A list is held until it is whole, so that a cut can be retried. All lists together may hold 64
// MiB, and the rest is passed on as it comes, even with an object that mistyped.go would mend.
// If no answer has begun after a third of MaxSilence,
// the proxy also asks on a new connection. A 500 for a version that is no number is passed on at
// once, and so is a 5xx for one group's discovery.
//
// Any request waits for a connection for RetryFor, and at least 15 s. Once that time is up, each
// request gets one try and 1 s to connect, until the server answers or no request has failed for 30
// s. A Retry-After that is longer than the time left goes to the client at once.
//
// # Writes
//
// A write is sent again only after REFUSED_STREAM, after a GOAWAY that does not include it, or if
// it was never sent. A GET of a subresource such as exec counts as a write. A body over 4 MiB is
// sent once, and so is one that finds no room: all bodies may take an eighth of the memory limit,
// and at most 32 MiB.
//
// # Callers' tokens
//
// When the proxy passes on each caller's token, a request with none is anonymous, even with a
// client certificate. A 401 for the Pod's present token is retried for up to MaxSilence. One for any
// other token is passed on at once, except on an open watch. That ends as at its timeout, so that
// the client resumes with its new token.
//
// # Discovery that lags
//
// Discovery must have each resource that is expected, that the client has listed or watched, or whose
// CRD it has seen. If an answer lacks one, is stale, or is a 404 or a 5xx, the proxy asks again, also
// on new connections. It gives up after 25 s, or four fifths of the request's timeout. The client then
// gets the last answer, and that resource is not waited for again until the same document has had it.
// Before it waits, the proxy reads the CRD or lists the resource with the client's identity, so a
// deleted CRD costs only a request or two.
//
// Kopf reads /apis in the older form. For such a client, if it may list CRDs, the proxy also waits for
// each CRD that is under five minutes old, or whose whole group is missing.
//
// A list or a watch that gets a 404 is retried for RetryFor if the client was shown its CRD in the
// last minute.
//
// # Memory
//
// Each watch and each finished list has a snapshot. Equal bodies are kept once, and get about four
// fifths of what the limit has beyond 40 MiB. Events that wait for slow clients get an eighth of
// the limit, up to 64 MiB. As memory gets short, the proxy forgets the oldest lists that no watch
// uses, then an open watch's bodies, and then its objects. Over the limit, a watch also forgets
// which of its first objects it has sent. A busy watch whose client stops reading holds 0.3 MiB
// until it is ended.
//
// A snapshot without bodies is still audited. After a difference, the next audit comes in 15 s, and
// while differences return, that time doubles up to AuditEvery. A client that is away for 2
// minutes, or whose version came from elsewhere, is not audited until it lists.
//
// # Probes
//
// These fail a probe only if a resource is expected, and never on a standby:
//
//   - A client that has made no request in AbandonAfter fails /readyz, and /livez too if an
//     expected resource is served.
//   - A failed handshake fails /readyz for twice AbandonAfter, and until the first request. A port
//     check does not count.
//   - An unhealed watch fails /readyz while it is open, and /livez too if its resource is expected.
//
// A resource that is not found fails no probe, and nor does a wrong token. Only a missing watch
// causes a restart, since a new run would not mend the rest. Closed watches are checked within the
// budget, so if many end together, most are reported late.
package proxy
