package wire

// MaxFrame is the largest event or list item, in bytes. A server's etcd client
// sends no more than 2 MiB, however far etcd's own limit is raised, and JSON's
// escapes can make that six times longer. See
// https://github.com/etcd-io/etcd/blob/v3.6.17/client/v3/options.go#L34
const MaxFrame = 64 << 20

// MaxDepth is how deeply the JSON of one object may nest. A server reads 10,000
// levels, but may send more: it counts from zero inside a field that it keeps as raw
// JSON, and a Table's row puts the object one level down.
// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/util/json/json.go#L40
const MaxDepth = 20_000

// ErrTooLarge is the refusal of what is longer than [MaxFrame].
var ErrTooLarge = malformed("an object is larger than the limit of %d MiB", MaxFrame>>20)

var errTooDeep = malformed("JSON is nested deeper than the limit of %d", MaxDepth)
