package state

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// Format is the version of the layout. Every later release opens this one.
const Format = 1

const (
	metaKey        = "meta"
	streamPrefix   = "stream/"
	objectPrefix   = "object/"
	alertPrefix    = "alert/"
	foundPrefix    = "found/"
	awaitedPrefix  = "awaited/"
	selectorPrefix = "selector/"
)

// Scanner is the reading half of a store.
type Scanner interface {
	Scan(ctx context.Context, prefix string, fn func(key string, value []byte) error) error
}

type meta struct {
	Format int    `json:"format"`
	Server string `json:"server"`
}

// ID names a stream. It leaves out the spelling, the version and the selectors,
// so that editing those never makes the state unreachable.
type ID struct {
	Resource  schema.GroupResource
	Namespace string
}

func (id ID) key() string { return streamPrefix + id.Resource.String() + "/" + id.Namespace }

func parseID(key string) (ID, bool) {
	resource, namespace, ok := strings.Cut(strings.TrimPrefix(key, streamPrefix), "/")
	return ID{schema.ParseGroupResource(resource), namespace}, ok
}

// objects returns what precedes a ledger key. Objects are keyed by resource, not
// by stream, so that they carry over when one scope replaces another.
func (id ID) objects() string { return objectPrefix + id.Resource.String() + "/" }

// within narrows what precedes a ledger key to the stream's namespace.
func (id ID) within(prefix string) string {
	if id.Namespace == "" {
		return prefix
	}
	return prefix + id.Namespace + "/"
}

// These begin a [Settings.Filter].
const (
	When     = "when:"
	OnChange = "on-change:"
)

// Encoded is a value of OnChange that is hashed as it is, since it is what encoding/json would write.
type Encoded []byte

// Revision may appear in a [Settings.Filter], between the name of an expression and
// that of the rules for evaluating it. Under other rules the filter states are computed
// again, except for an object whose earlier version is no longer on the server.
const Revision = "\x00"

// Settings are the options that a stream's state depends on.
type Settings struct {
	Labels string `json:"labels,omitzero"`
	Fields string `json:"fields,omitzero"`
	Filter string `json:"filter,omitzero"` // what the filter states mean
	Form   string `json:"form"`            // the representation of the bodies
	Bodies bool   `json:"bodies,omitzero"` // whether they are kept

	// Kept names what is kept of each body. It is empty for all that the server sent.
	Kept string `json:"kept,omitzero"`

	// Selected says that a namespace selector chose the stream, and so that its
	// objects are deleted when it no longer does.
	Selected bool `json:"selected,omitzero"`
}

// expression is Filter without its [Revision].
func (s Settings) expression() string {
	name, _, _ := strings.Cut(s.Filter, Revision)
	return name
}

// Stream is what is saved of a stream, apart from its objects.
type Stream struct {
	Version    string            `json:"version"` // at which the resource was last read
	Settings   Settings          `json:"settings"`
	Checkpoint stream.Checkpoint `json:"checkpoint"`

	// Edits counts how often other options made the stream lose its position.
	Edits uint64 `json:"edits,omitzero"`

	// AsOf is the stream's [stream.Status.AsOf], if bodies are kept.
	AsOf time.Time `json:"asOf,omitzero"`
}

func damaged(key string, err error) error {
	return fmt.Errorf("the saved state is damaged at key %q: %w; restore it from a backup, or remove it to start with no state", key, err)
}
