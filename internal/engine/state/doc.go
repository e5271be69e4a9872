// Package state encodes what is saved between runs as the keys and values of a
// store, and collects changes to it for the next commit.
//
// # Format
//
// docs/reference/state-format.md lists the keys. Every later release must open these values.
//
// A stream is a [Stream] in JSON. Three of its [Settings] are made of parts:
//
//   - Filter is [When] or [OnChange], and then the FilterVersion. The command adds [Revision] and
//     the version of its evaluation.
//   - Form is "json", "metadata" or "protobuf VERSION". Secrets add " without values"; if that is
//     missing, their values were saved.
//   - Kept is a hash of the fields of T and, with a transform, " transform:" and the FilterVersion.
//
// An object's record has these parts, in order:
//
//  1. The digest, in 32 bits, little-endian. It is the body's XXH64 shifted left by one, with the
//     body's encoding in the lowest bit. For a Secret, and where versions are not numbers, the hash
//     ignores the version, white space and the order of members.
//  2. The filter state, in 64 bits, little-endian. It is 1 if When was true, or the XXH64 of the JSON
//     of OnChange's value, and otherwise 0.
//  3. The UID and the resourceVersion, each as a varint length and text.
//  4. The body, if it is kept: as the server sent it, or what Kept leaves of it. A lone "{" stands
//     for a body that a transform could not take.
//
// A Secret's digest and body leave out its values. Its digest may be 0, for unknown, and its filter
// state for OnChange is 0.
//
// Each part of an alert's record follows its varint length. The first is the [Alert] in JSON, with a
// member "form": the API version, a space and the Form of the bodies. Then come the old body and
// the body of each event that it has. A body may be empty, and a Secret's has no values.
//
// In an object's key, a byte of the name that is not UTF-8 is U+FFFD. If two names become equal, the
// second is followed by "/" and its UID.
//
// A key is unusual if it has over 700 bytes, a control character or U+FFFD. It is then saved as
// alias/SCOPE/HASH, whose value is the key, as a varint length and text, and then the key's own
// value. HASH is the key's SHA-256 in hexadecimal. SCOPE is what precedes the key's last "/" within
// 400 bytes and before any such character. An unusual key that was saved directly stays so.
//
// # What counts as the first start
//
// Only a stream's first list is initial. If that list is interrupted, objects that are created
// before the next run are initial too. The objects of a namespace that has joined a selector, or of
// a CRD that an earlier run waited for, are plain additions. Such a CRD is known only by its
// spelling, which must not change until it is found. A namespace that has left a selector during a
// stop gives only inferred deletions.
//
// # Another cluster
//
// A state is refused if the server's address differs and the server has none of the saved UIDs. So
// a state with no objects suits any cluster. A cluster that is rebuilt at the same address is
// accepted too, and its objects replace the old ones.
//
// # Secrets
//
// After a restart, the Secrets are first listed as they were at the stop, if their values are
// needed. One that has changed since etcd's last compaction has no old values, and nor has the
// saved event of an alert that is over. If a restored server uses a version again, a Secret that
// has not been read since the start is compared only by what is saved.
package state
