// Package monitor checks an API server for all streams of a cluster, at a price that does
// not grow with their number.
//
// Its tool is the version read (read.go): a list of one absent name, which only says at which
// resourceVersion the server is. One is made for each resource on each connection, every 45 s
// and after a failure (schedule.go). It shows a rollback (check.go), a faulty watch cache
// (cache.go), an API server without etcd (backend.go) and a frozen server (frozen.go). It also
// moves the watch cache, which starts the bookmarks. The streams are told in report.go.
//
// The monitor also counts the quiet streams, since only a few can afford short watches.
//
// # What each read shows
//
//   - The routine read shows a rollback, if its answer is behind a position.
//   - One after 20 s without any proof shows a frozen server, if neither it nor a watch of 1 s ends
//     in 9 s.
//   - One on another connection, after a stall or a 5xx, shows an API server that has lost etcd.
//   - One with NotOlderThan, after a read that took 3 s, shows a stuck watch cache. It must fail
//     twice, reads must have been quick before, and a read of etcd must still be. Otherwise it only
//     causes audits.
//   - One with resourceVersion=0, made once, shows whether version reads move the cache. They do
//     from Kubernetes 1.31.
//   - One with Exact, for one resource every 45 s, shows a restore under a running server.
//
// A stream's position never moves to the answer of a version read, since a stalled watch also ends
// on time.
package monitor
