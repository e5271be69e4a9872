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
package proxy
