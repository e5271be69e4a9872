package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/output"
)

// syncPoll is how often --exit-on-sync looks for a sync that no event announces.
const syncPoll = 50 * time.Millisecond

var (
	errConditionMet = errors.New("the exit condition is met")
	errTimeout      = errors.New("timed out")
)

// exitFlags say when follow ends by itself.
type exitFlags struct {
	after   int
	onSync  bool
	timeout time.Duration
}

func (f *exitFlags) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&f.after, "exit-after", 0, "Exit with status 0 after `N` changes")
	flags.BoolVar(&f.onSync, "exit-on-sync", false, "Exit with status 0 once every stream has caught up")
	flags.DurationVar(&f.timeout, "timeout", 0, "Exit with status 1 after this long (default: never)")
}

func (f *exitFlags) check(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("exit-after") && f.after < 1:
		return usagef("--exit-after is %d, and must be at least 1", f.after)
	case f.timeout < 0:
		return usagef("--timeout is %v, and must not be negative", f.timeout)
	}
	return nil
}

// An ending stops one run when an exit condition is met, and judges how it ended.
// It stops it by cancelling, since Abort would leave the last event unacknowledged.
type ending struct {
	exitFlags
	status func() []steadywatch.Status
	cancel context.CancelCauseFunc

	met     atomic.Bool
	changes atomic.Int64

	mu        sync.Mutex // held during a delivery, so that no condition is met halfway through one
	announced map[streamKey]bool
}

type streamKey struct {
	resource  schema.GroupResource
	namespace string
}

func newEnding(flags exitFlags, status func() []steadywatch.Status, cancel context.CancelCauseFunc) *ending {
	return &ending{exitFlags: flags, status: status, cancel: cancel, announced: map[streamKey]bool{}}
}

// expectNoEventFrom names a stream that serves the library, and not the handler.
func (n *ending) expectNoEventFrom(resource schema.GroupResource) {
	n.announced[streamKey{resource: resource}] = true
}

// deliver hands e to send, unless the run is over, and counts it.
func (n *ending) deliver(ctx context.Context, e *output.Event, send func(*output.Event) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx) // neither shown nor acknowledged
	}
	if err := send(e); err != nil {
		return err
	}
	if e.Type == steadywatch.Synced {
		n.checkSync(streamKey{e.Resource.GroupResource(), e.Namespace})
	} else if n.changes.Add(1) == int64(n.after) {
		n.meet()
	}
	return nil
}

// pollSync covers the syncs that come without an event: a selector may match no
// namespace, or the last one that was behind may leave the selection.
func (n *ending) pollSync(ctx context.Context) {
	for n.onSync {
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncPoll):
		}
		n.mu.Lock()
		n.checkSync()
		n.mu.Unlock()
	}
}

// checkSync waits for each stream's event as well as for its status, which is
// Synced while the event still waits for its turn to be printed.
func (n *ending) checkSync(announced ...streamKey) {
	if !n.onSync {
		return
	}
	for _, key := range announced {
		n.announced[key] = true
	}
	for _, s := range n.status() {
		if !s.Synced || !n.announced[streamKey{s.Resource.GroupResource(), s.Namespace}] {
			return
		}
	}
	n.meet()
}

func (n *ending) meet() {
	n.met.Store(true)
	n.cancel(errConditionMet)
}

// verdict turns the error that ended the run into the command's.
func (n *ending) verdict(err error) error {
	stopped := errors.As(err, new(signalError))
	timedOut := errors.Is(err, errTimeout)
	switch {
	case n.met.Load() && (stopped || timedOut || errors.Is(err, errConditionMet)):
		// With "--exit-after 1 | head -1", the pipe may close first.
		return nil
	case stopped && n.after == 0 && !n.onSync:
		return nil
	case timedOut:
		return n.explainTimeout()
	}
	return err
}

func (n *ending) explainTimeout() error {
	var detail strings.Builder
	if n.after > 0 {
		fmt.Fprintf(&detail, ", with %d of %d changes", n.changes.Load(), n.after)
	}
	var behind []string
	for _, s := range n.status() {
		if !s.Synced {
			behind = append(behind, s.Name)
		}
	}
	const named = 3
	if len(behind) > named {
		behind = append(behind[:named], fmt.Sprintf("and %d more", len(behind)-named))
	}
	if len(behind) > 0 {
		detail.WriteString("; not caught up: " + strings.Join(behind, ", "))
	}
	return fmt.Errorf("%w after %v%s", errTimeout, n.timeout, &detail)
}
