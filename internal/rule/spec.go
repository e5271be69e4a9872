package rule

import (
	"context"
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/expr"
)

// Spec describes a rule. Resources, Destination and Log are required. The fields
// that [steadywatch.Options] also has mean the same here.
type Spec struct {
	Selection
	Conditions   Conditions
	For          time.Duration
	SendResolved bool

	MetadataOnly, KeepObjects, SkipExisting bool
	ShowSynced                              bool // deliver Synced events too

	Destination  Destination
	Body         *expr.Body // if set, what a [Webhook] or [NATS] sends for an event
	DeadLetter   string     // the file for events that were refused MaxAttempts times
	MaxAttempts  int
	SecretValues SecretValues

	// Parallel is how many calls a [Webhook], or a [Command] without Batch, may have at once: see [sink.Slots].
	// Zero gives one slot. With 1, no two calls ever overlap.
	Parallel int

	State      State
	Election   Election
	Exit       Exit
	AuditEvery time.Duration
	Log        *slog.Logger

	// Supervise, if set, is called once to call work. It can serve the monitor, and
	// stop work for reasons of its own. ctx ends when the rule begins to stop.
	Supervise func(ctx context.Context, m *Monitor, work func(context.Context) error) error
}

// Selection says which objects to follow.
type Selection struct {
	Resources, Namespaces                           []string
	NamespaceSelector, LabelSelector, FieldSelector string
}

func (s *Spec) keepsObjects() bool {
	return s.KeepObjects || s.Conditions.filter != nil && s.Conditions.filter.NeedsObjects() || s.Body != nil && s.Body.NeedsObjects()
}
