package filestore

import (
	"bytes"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A change is a put or, with a nil value, a deletion.
type change struct{ key, value []byte }

// sortedChanges returns one change for each key. bbolt splits pages only at the commit, so keys
// out of order would each shift a growing page.
func sortedChanges(puts map[string][]byte, deletes []string) []change {
	changes := make([]change, 0, len(puts)+len(deletes))
	for key, value := range puts {
		if value == nil {
			value = []byte{}
		}
		changes = append(changes, change{[]byte(key), value})
	}
	for _, key := range deletes {
		if _, put := puts[key]; !put {
			changes = append(changes, change{key: []byte(key)})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return bytes.Compare(a.key, b.key) })
	return slices.CompactFunc(changes, func(a, b change) bool { return bytes.Equal(a.key, b.key) })
}

func (c change) apply(data *bolt.Bucket, sum *checksum) error {
	if c.value == nil {
		return data.Delete(c.key)
	}
	sum.add(c.key, c.value)
	return data.Put(c.key, c.value)
}

// removeStored takes out the pairs that the sorted changes will replace.
func (c *checksum) removeStored(data *bolt.Bucket, changes []change) {
	const near = 4 // So many steps cost less than a search from the root.
	cursor := data.Cursor()
	k, v := cursor.First()
	for _, next := range changes {
		for steps := 0; k != nil && bytes.Compare(k, next.key) < 0; steps++ {
			if steps < near {
				k, v = cursor.Next()
			} else {
				k, v = cursor.Seek(next.key)
			}
		}
		if k != nil && bytes.Equal(k, next.key) {
			*c -= hashPair(k, v)
		}
	}
}
