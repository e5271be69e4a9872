package steadywatch

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// State names what a stream is doing.
type State string

// The states of a stream.
const (
	Resolving  State = "resolving"   // finding the resource on the server
	Listing    State = "listing"     // reading all objects
	Watching   State = "watching"    // reading changes
	BackingOff State = "backing-off" // waiting to try again
	Stopped    State = "stopped"     // Run has not begun, or has returned
)

// Status is a snapshot of one stream: one resource in one namespace scope.
type Status struct {
	// Name identifies the stream for people: `pods in "shop"`.
	Name string

	// Resource is zero until the spelling has been resolved.
	Resource schema.GroupVersionResource

	// Namespace is empty for all namespaces, and for a cluster-scoped resource.
	Namespace string

	State State

	// Live says that the stream has caught up once, that the server has shown
	// within MaxSilence that it is serving it, and that events are being
	// accepted.
	Live bool

	// Synced says that the stream has caught up at least once in this Run.
	Synced bool

	// Since is when State or Live last changed. The routine renewal of a watch
	// is no change.
	Since time.Time

	// Err is the last failure, of the server, the handler, Flush or the Store.
	// It is nil once the stream is live again.
	Err error

	// LastProof is when the server last showed that it is serving the stream.
	LastProof time.Time

	// ResourceVersion is the position: a watch would resume from here.
	ResourceVersion string

	// Objects counts the objects in the selection.
	Objects int
}

// Stats counts what has happened to one resource, in all its streams, since
// [New]. No count ever goes down.
type Stats struct {
	Resource schema.GroupResource

	// Events counts acknowledged events.
	Events map[EventType]uint64

	// Reconnects counts requests that had to be made again, by cause. The causes
	// are a short, fixed list of words, such as "unreachable" and "stalled".
	Reconnects map[string]uint64

	Relists      uint64 // complete lists after the first
	Stalls       uint64 // requests given up for lack of progress
	Rollbacks    uint64 // times that the server went back in time
	Audits       uint64 // completed audits
	AuditRepairs uint64 // objects that an audit found to differ

	HandlerCalls   uint64
	HandlerRetries uint64        // calls with an Attempt above 1
	HandlerTime    time.Duration // spent in all calls together
}
