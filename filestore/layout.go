package filestore

import (
	"encoding/binary"
	"errors"

	"github.com/cespare/xxhash/v2"
	bolt "go.etcd.io/bbolt"
)

// layout is the version of the file's buckets. What the keys and values mean has
// a version of its own.
const layout = 1

var (
	dataBucket   = []byte("data")
	headerBucket = []byte("header")
	layoutKey    = []byte("layout")
	checksumKey  = []byte("checksum")
)

func initialize(tx *bolt.Tx) error {
	_, dataErr := tx.CreateBucket(dataBucket)
	header, headerErr := tx.CreateBucket(headerBucket)
	if err := errors.Join(dataErr, headerErr); err != nil {
		return err
	}
	return errors.Join(header.Put(layoutKey, number(layout)), checksum(0).write(tx))
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// checksum covers all of the data, since bbolt checks only its first two pages.
// It is a sum of one hash for each pair, so a commit need touch only its own.
type checksum uint64

func readChecksum(tx *bolt.Tx) checksum {
	return checksum(binary.BigEndian.Uint64(tx.Bucket(headerBucket).Get(checksumKey)))
}

func (c checksum) write(tx *bolt.Tx) error {
	return tx.Bucket(headerBucket).Put(checksumKey, number(uint64(c)))
}

func (c *checksum) add(key, value []byte) { *c += hashPair(key, value) }

func hashPair(key, value []byte) checksum {
	var d xxhash.Digest
	d.ResetWithSeed(xxhash.Sum64(key))
	_, _ = d.Write(value) // It never fails.
	return checksum(d.Sum64())
}
