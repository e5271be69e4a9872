package codec

import (
	"hash/maphash"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/resource"
)

// quantities holds the latest of each hash. A cluster uses the same few over and over, and they are slow to parse.
var (
	quantities   [1024]atomic.Pointer[parsedQuantity]
	quantitySeed = maphash.MakeSeed()
)

type parsedQuantity struct {
	encoded string
	value   resource.Quantity
}

// maxEncodedQuantity is more than any int64 needs.
const maxEncodedQuantity = 32

func unmarshalQuantity(encoded []byte) (_ resource.Quantity, ok bool) {
	slot := &quantities[maphash.Bytes(quantitySeed, encoded)%uint64(len(quantities))]
	q := slot.Load()
	if q == nil || q.encoded != string(encoded) {
		q = &parsedQuantity{encoded: string(encoded)}
		if q.value.Unmarshal(encoded) != nil {
			return resource.Quantity{}, false
		}
		if len(encoded) <= maxEncodedQuantity {
			slot.Store(q)
		}
	}
	return q.value.DeepCopy(), true
}
