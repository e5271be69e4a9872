package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// A trial is one subject in one round.
type trial struct {
	*subject
	subjectPlan
	campaign *campaign
	round    *round

	hits     []hit
	restarts []span
	runs     []time.Time // when each began, but for the first

	failure   error
	judged    map[string]stream            // by resource
	open      map[string]map[string]string // the next round's [subject.firing]
	undone    int                          // events that a crash undid
	blackouts int                          // streams that had to report one
}

func (t *trial) loss() loss {
	worst := lossless
	if t.round.serverFaults() || t.round.round == 0 {
		worst = gap
	}
	for _, h := range t.hits {
		if h.fired != nil {
			worst = max(worst, h.loss)
		}
	}
	return worst
}

// cannotHeal says that the proxy may be unable to heal this round. Once restarted it no
// longer knows what a client has seen, so it cannot audit, nor find a restore that
// new writes have hidden, nor send the rest of a version. Its clients then list again,
// and only their view is judged.
func (t *trial) cannotHeal() bool {
	return t.program == proxyCommand && t.ends != nil && (t.round.restores() || t.loss() == withheld || t.endedWithinVersion())
}

// endedWithinVersion reports whether a run has ended between two events of one version.
func (t *trial) endedWithinVersion() bool {
	for _, resource := range t.resources {
		events := t.stream(resource).events
		for _, began := range t.runs {
			next, _ := slices.BinarySearchFunc(events, began, func(e check.Event, at time.Time) int { return e.At.Compare(at) })
			if next > 0 && !events[next-1].Inferred && slices.Contains(t.campaign.world.unfinished, events[next-1].Change) {
				return true
			}
		}
	}
	return false
}

func (t *trial) beginRecovery() {
	if t.cannotHeal() {
		for _, c := range t.clients {
			c.listAgain()
		}
	}
}

func (t *trial) lag() time.Duration { return time.Duration(t.campaign.lag.Load()) }

// commitDelay is how far a crash may set a subject back. A commit takes a tenth of
// a second on an idle machine, and the rest is for a busy disk.
const commitDelay = 3 * time.Second

func (t *trial) judge(resource string, events []check.Event) (undone int, _ error) {
	round, loss := *t.campaign.world.rounds[resource], t.loss()
	round.Continued, round.KeepObjects, round.When, round.Parallel = true, t.keep, t.when, t.parallel
	round.Exceptions = check.Exceptions{
		Gap:            loss >= gap,
		Hidden:         loss == withheld,
		NoInferredFlag: t.program == proxyCommand,
		OldUnsaved:     loss >= gap && resource == secrets && t.store,
		RestoredAt:     t.round.restoredAt,
		CommitDelay:    commitDelay + t.lag(),
	}
	if t.parallel {
		round.CommitDelay += 2 * slowCall // A batch is committed once all of its calls have worked.
	}
	if t.alerts {
		return 0, t.judgeAlerts(resource, round, events)
	}
	return round.Judge(events)
}

func (t *trial) judgeAlerts(resource string, round check.Round, events []check.Event) (err error) {
	muted := slices.ContainsFunc(t.hits, func(h hit) bool { return slices.Contains(h.fired, faults.Mute().String()) })
	alerts := check.Alerts{
		For:  alertAfter - slack/2 - t.lag(), // A write is dated when its answer has come.
		Open: t.firing[resource], Crashes: t.crashes, Blind: round.Hidden || muted || t.round.restores(),
	}
	t.open[resource], err = alerts.Judge(round, events)
	return err
}

// caughtUp is Complete, Ordered, Once, Truthful and Persistent.
func (t *trial) caughtUp(ctx context.Context) error {
	if err := t.ended(); err != nil {
		return check.Persistent(check.Timeline{Ended: true, Err: err}, 0)
	}
	views := t.compareViews(ctx) // First, so that the events taken next include all that led there.
	t.judged, t.open, t.undone = map[string]stream{}, map[string]map[string]string{}, 0
	for _, resource := range t.resources {
		s := t.stream(resource)
		t.judged[resource] = s
		if err := persistent(s.samples, t.round.span); err != nil {
			return fmt.Errorf("%s: %w", resource, err)
		}
		if t.cannotHeal() || t.program == mirrorCommand {
			continue
		}
		undone, err := t.judge(resource, s.events)
		if err != nil {
			return fmt.Errorf("%s: %w", resource, err)
		}
		t.undone += undone
	}
	return views
}

// compareViews checks the objects that a subject holds, where they can be seen.
func (t *trial) compareViews(ctx context.Context) error {
	views := map[string]map[string]string{}
	for _, resource := range t.resources {
		views[resource] = map[string]string{}
	}
	switch {
	case t.program == mirrorCommand:
		return t.compareFiles()
	case t.program == proxyCommand:
		for resource, c := range t.clients {
			for name, o := range c.view() {
				views[resource][name] = changeOf(check.Added, o).ResourceVersion
			}
		}
	case t.keep && t.program != followCommand:
		var objects []metav1.PartialObjectMetadata
		body, err := t.get(ctx, "/objects")
		if err := errors.Join(err, json.Unmarshal(body, &objects)); err != nil {
			return err
		}
		for _, o := range objects {
			kind := slices.IndexFunc(t.resources, func(resource string) bool { return kinds[resource].Name == o.Kind })
			views[t.resources[max(kind, 0)]][o.Name] = changeOf(check.Added, &o).ResourceVersion // A typed object may lack its kind.
		}
	default:
		return nil
	}
	for resource, got := range views {
		if want := t.campaign.world.selection(resource); !maps.Equal(got, want) {
			return fmt.Errorf("%w: it holds the %s %v, want %v", check.ErrComplete, resource, got, want)
		}
	}
	return nil
}

func (t *trial) compareFiles() error {
	got, want := map[string]string{}, map[string]string{}
	for _, resource := range t.resources {
		for name, o := range t.campaign.world.objects[resource] {
			if isShown(o) {
				want[fileOf(resource, name)] = serialOf(o)
			}
		}
	}
	files, err := filepath.Glob(filepath.Join(t.dir, "files", "[^.]*"))
	for _, file := range files {
		content, readErr := os.ReadFile(file)
		got[filepath.Base(file)], err = string(content), errors.Join(err, readErr)
	}
	if err == nil && !maps.Equal(got, want) {
		err = fmt.Errorf("%w: it has the files %v, want %v", check.ErrComplete, got, want)
	}
	return err
}

// watching reports whether the last markers came on a watch. A mirror does not tell.
func (t *trial) watching() bool {
	if t.program == mirrorCommand {
		return true
	}
	for _, s := range t.judged {
		if last := s.events[len(s.events)-1]; last.Name != marker || last.Inferred || last.Initial {
			return false
		}
	}
	return true
}

// conclude adds Loud and Polite, and takes a sample for Bounded.
func (t *trial) conclude(ctx context.Context) {
	for resource, s := range t.judged {
		var blackout span
		if t.blackout && resource != t.renewed { // Each new watch of a client begins as live.
			blackout = t.hits[0].span
		}
		tried, err := loud(s.samples, blackout, t.orders.Silence+slack+t.lag())
		if err != nil {
			t.addProblem(fmt.Errorf("%s: %w", resource, err))
		} else if tried {
			t.blackouts++
		}
	}
	t.locked(func() {
		t.failure = errors.Join(t.failure, errors.Join(t.problems...), polite(t.requests, t.runs, len(t.resources), t.lag(), t.received))
	})
	if t.ends == nil {
		t.failure = errors.Join(t.failure, t.measure(ctx))
	}
}

// received reports whether the Retry-After of an answer holds for the next such request.
func (t *trial) received(r faults.Request) bool {
	switch {
	case r.EndedBy == faults.ByClient, len(r.Faults) > 1:
		return false
	case t.program == proxyCommand && (r.Resource.GroupResource().String() == t.renewed || t.ends != nil):
		return false // The next request may be the client's own.
	}
	unreachable := slices.Clone(t.restarts)
	for _, h := range t.hits {
		if h.losesAnswers {
			unreachable = append(unreachable, span{From: h.From, To: h.To.Add(t.orders.Silence / 2)})
		}
	}
	return !slices.ContainsFunc(unreachable, func(s span) bool {
		return r.Start.Add(r.RetryAfter+t.lag()).After(s.From) && r.Start.Before(s.To.Add(slack))
	})
}

// forget keeps what has come since the round was judged, for the next round to explain.
func (t *trial) forget() {
	t.locked(func() {
		for resource, s := range t.streams {
			judged := len(t.judged[resource].events)
			if t.failure != nil {
				judged = len(s.events)
			}
			*s = stream{events: slices.Clone(s.events[judged:])}
		}
		t.requests, t.log, t.crashes, t.problems, t.firing = nil, nil, nil, nil, t.open
	})
}
