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
// # How each fault shows
//
//   - A rollback: the answer to the routine read is behind a stream's position.
//   - A frozen server: after 20 s without any proof, neither a read nor a watch of 1 s ends in 9 s.
//   - An API server that has lost etcd: its read stalls or gets a 5xx, and one on another connection
//     works.
//   - A stuck watch cache: a read takes 3 s, and then a read with NotOlderThan fails twice. Reads
//     must have been quick before, and a read of etcd must still be. Otherwise the streams only audit.
//   - A restore under a running server: a read with Exact, made for one resource every 45 s, always
//     reaches etcd.
//
// One read with resourceVersion=0 shows whether version reads move the cache, as they do from
// Kubernetes 1.31.
//
// A stream's position never moves to the answer of a version read, since a stalled watch also ends
// on time.
package monitor
