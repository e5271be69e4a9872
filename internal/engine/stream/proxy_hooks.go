package stream

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// ProxyHooks is what a stream needs, besides a [Consumer], to serve the watch of a
// proxy's client. The stream calls it on its own goroutine, and never for an audit.
// A hook does not call the stream: its result says what the stream should do.
type ProxyHooks interface {
	Flusher

	// Answered gets each 200 before its body is read. If changed is true, all later
	// requests ask for media.
	Answered(*api.Response) (media api.Media, changed bool)

	// Typed gets the type of the objects, which an empty list would not show otherwise.
	Typed(metav1.TypeMeta)

	// Unseen gets each event that is not older than the position, and reports whether it
	// comes for the first time. The stream uses the result only when it has no ledger.
	Unseen(version ledger.Version, typ watch.EventType, key []byte) bool

	// Stored gets each change that went into the ledger, before the consumer does. It returns
	// how much the ledger may hold from now on, which never grows.
	Stored(*Change) Memory

	// Failed gets each failed attempt. An error ends the stream, and nil lets it retry.
	Failed(Failure) error
}

// Flusher holds output that must be written before the next read from the server.
// The time spent in Flush does not count towards a stall.
type Flusher interface {
	NeedsFlush() bool
	Flush()
}

// Failure describes a failed attempt.
type Failure struct {
	State State  // of the attempt
	Verb  string // of the request: "find", "list" or "watch"
	Err   *api.Error

	fatal error // set if the stream's own rules say that no retry can help
}

// defaultHooks is for a stream without a proxy, and for requests beside the watch.
type defaultHooks struct{}

func (defaultHooks) NeedsFlush() bool                                    { return false }
func (defaultHooks) Flush()                                              {}
func (defaultHooks) Answered(*api.Response) (api.Media, bool)            { return api.Media{}, false }
func (defaultHooks) Typed(metav1.TypeMeta)                               {}
func (defaultHooks) Unseen(ledger.Version, watch.EventType, []byte) bool { return true }
func (defaultHooks) Stored(*Change) Memory                               { return Bodies }
func (defaultHooks) Failed(f Failure) error                              { return f.fatal }

// Client describes the watch of a proxy's client.
type Client struct {
	Hooks    ProxyHooks
	Handover Handover
	Memory   Memory

	// OverLimit reports whether memory is so short that a ledger of [Position] cannot wait for the end of a list.
	// If that list then fails, Run returns [ErrGap].
	OverLimit func() bool

	// Until is when the client's watch is to end, if it has a timeout. The stream tries to have
	// one of its own end just then, and Run then returns [context.DeadlineExceeded].
	Until time.Time
}

// watchFor returns how long the client's watch has left, if one watch can last that long.
func (c *Client) watchFor(otherwise time.Duration) time.Duration {
	if left := time.Until(c.Until); !c.Until.IsZero() && left <= longestWatch {
		return max((left + time.Second - 1).Truncate(time.Second), briefWatch)
	}
	return otherwise
}

func (c *Client) timedOut() bool { return !c.Until.IsZero() && time.Until(c.Until) <= 0 }

// HasBacklog reports whether the stream has events that it read ahead of a slow client. A client's
// watch outlasts its timeout until there are none: the server may no longer have them.
// Any goroutine may call it.
func (s *Stream) HasBacklog() bool { return s.ahead.hasBacklog() }

// NewForProxy returns a stream that serves a client's watch.
func NewForProxy(config Config, scope Scope, client Client) *Stream {
	s := New(config, scope)
	s.client = client
	if !s.checkpoint.HasPendingList() {
		s.auditor.synced, s.ahead.lag.synced = true, true
		s.report.synced(time.Time{}) // The client, not the stream, tracks whether it has caught up.
	}
	s.takeOver(client.Handover)
	s.limitMemory(client.Memory)
	return s
}

// answered lets the hooks change the media of all later requests.
func (s *Stream) answered(resp *api.Response) {
	if media, changed := s.client.Hooks.Answered(resp); changed {
		s.config.Media = []api.Media{media}
	}
}
