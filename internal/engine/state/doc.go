// Package state encodes what is saved between runs as the keys and values of a
// store, and collects changes to it for the next commit. docs/reference/state-format.md describes
// the format.
//
// # What counts as the first start
//
// Only a stream's first list is initial. If that list is interrupted, objects that are created
// before the next run are initial too. The objects of a namespace that has joined a selector, or of
// a CRD that an earlier run waited for, are plain additions. Such a CRD is known by its spelling,
// so that must stay until it is found. A namespace that has left a selector during a stop gives
// only inferred deletions.
//
// # Another cluster
//
// A state is refused if the server's address differs and the server has none of the saved UIDs. So
// any cluster accepts a state with no objects, and one that is rebuilt at the same address replaces
// the old objects with its own.
//
// # Secrets
//
// After a restart, the Secrets are first listed as they were at the stop, if their values are
// needed. One that has changed since etcd's last compaction has no old values, and nor has the
// saved event of an alert that is over. If a restored server uses a version again, a Secret that
// has not been read since the start is compared only by what is saved.
package state
