// Package nats owns all use of NATS JetStream: a [Conn] that buffers nothing while
// it is down, a [Sink] that publishes events, and a [Store] that saves a watcher's
// state, so that a process on another machine can resume from it.
//
// # The store
//
// The stream is a log. A commit is a run of messages, and counts once its last is
// stored. Each names the sequence number that it must follow, so the message with
// which a successor claims the log makes the server refuse all later ones of its
// predecessor. Sometimes a commit is a snapshot of everything, and what is before
// it is purged. A key-value bucket is not enough: it changes one key at a time.
//
// The writer holds the whole state in memory. So when the stream loses any of the
// log, it claims what is left and writes a snapshot.
package nats
