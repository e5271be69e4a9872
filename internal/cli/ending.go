package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/rule/output"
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

	met      atomic.Bool
	changes  atomic.Int64
	outcomes outcomes

	mu        sync.Mutex // held during a delivery, so that no condition is met halfway through one
	announced map[streamKey]bool
	outbox    outbox
}

type streamKey struct {
	resource  schema.GroupResource
	namespace string
}

// newEnding leaves it to the caller to set status and the outbox's sink.
func newEnding(flags exitFlags, showSynced bool, cancel context.CancelCauseFunc) *ending {
	n := &ending{exitFlags: flags, cancel: cancel, announced: map[streamKey]bool{}}
	n.outbox = newOutbox(showSynced, n.count)
	return n
}

// expectNoEventFrom names a stream that serves the library, and not the handler.
func (n *ending) expectNoEventFrom(resource schema.GroupResource) {
	n.announced[streamKey{resource: resource}] = true
}

// deliver hands e to the sink, unless the run is over.
func (n *ending) deliver(ctx context.Context, e *output.Event) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx) // neither shown nor acknowledged
	}
	if isChange(e) {
		return n.outbox.put(ctx, e, int(n.changes.Load())+n.outbox.changes+1 == n.after)
	}
	key := streamKey{e.Resource.GroupResource(), e.Namespace}
	last := n.synced(key)
	if err := n.outbox.put(ctx, e, last); err != nil {
		return err
	}
	if n.announced[key] = true; last {
		n.meet()
	}
	return nil
}

func (n *ending) flush(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.outbox.flush(ctx)
	if errors.Is(err, errClosedPipe) {
		// To the library a failed flush is a failed run. But this is a clean stop,
		// and no state is saved for the events that nobody read.
		n.cancel(errClosedPipe)
		return nil
	}
	return err
}

func (n *ending) count(e *output.Event) {
	n.outcomes.acknowledge(e)
	if isChange(e) && n.changes.Add(1) == int64(n.after) {
		n.meet()
	}
}

// setAside is called by the sink, during a delivery or a flush.
func (n *ending) setAside(e *output.Event) {
	n.outbox.aside[e.ID] = true
	n.outcomes.add(setAside, e)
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
		if n.synced() && n.printed(ctx) {
			n.meet()
		}
		n.mu.Unlock()
	}
}

// printed brings out the rest of a burst. Once the condition is met, a slow
// reader would not be waited for. A failure lasts, so the library's flush reports it.
func (n *ending) printed(ctx context.Context) bool {
	burst, ok := n.outbox.sink.(*burstPrinting)
	return !ok || burst.Flush(ctx) == nil
}

// synced reports whether --exit-on-sync is met once the events of these streams
// are in. It waits for each stream's event as well as for its status, which is
// Synced while the event still waits for its turn to be printed.
func (n *ending) synced(arriving ...streamKey) bool {
	return n.onSync && !slices.ContainsFunc(n.status(), func(s steadywatch.Status) bool {
		key := streamKey{s.Resource.GroupResource(), s.Namespace}
		return !s.Synced || !n.announced[key] && !slices.Contains(arriving, key)
	})
}

func (n *ending) meet() {
	n.met.Store(true)
	n.cancel(errConditionMet)
}

// verdict turns the error that ended the run into the command's.
func (n *ending) verdict(err error) error {
	stopped := errors.As(err, new(console.SignalError))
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
