package stream

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
)

var causes = []api.Cause{
	api.Unreachable, api.Broken, api.Closed, api.Malformed, api.Stalled, api.Expired, api.Behind,
	api.Throttled, api.Unauthorized, api.Forbidden, api.NotFound, api.Unsupported, api.Invalid, api.ServerError,
}

// driver runs a machine with attempts that take no time.
type driver struct {
	machine
	now time.Time
}

func newDriver(list Origin) *driver {
	return &driver{newMachine(Config{MaxSilence: 30 * time.Second, Fields: "a=b"}, Checkpoint{PendingList: list}), time.Unix(1, 0)}
}

// do ends an attempt of the present state with err, after it has lasted as long as given.
func (d *driver) do(err *api.Error, lasted, timeout time.Duration) (st step) {
	o := outcome{state: d.state.name(), verb: "watch", began: d.now, ended: d.now.Add(lasted), err: err, opened: true}
	switch state := d.state.(type) {
	case *resolving:
		st = d.afterResolve(state, o)
	case *listing:
		st = d.afterList(state, listOutcome{outcome: o, streamed: !state.paged, required: state.resume == nil})
	case *watching:
		st = d.afterWatch(state, watchOutcome{outcome: o, timeout: timeout})
	}
	d.now = o.ended.Add(st.delay)
	return st
}

func (d *driver) fail(cause api.Cause) step { return d.do(api.Errorf(cause, "it failed"), 0, 0) }

func (d *driver) lasts(duration time.Duration) { d.do(nil, duration, duration) }

func TestEachWatchFailureHasItsNextStep(t *testing.T) {
	type want struct {
		state State
		quiet bool
		doubt doubt
	}
	wants := map[api.Cause]want{
		api.Unreachable: {Watching, false, doubtAll}, api.Stalled: {Watching, false, doubtAll}, api.ServerError: {Watching, false, doubtAll},
		api.Broken: {Watching, false, doubtVersion}, api.Malformed: {Watching, false, doubtVersion}, api.Closed: {Watching, true, doubtVersion},
		api.Expired: {Listing, true, noDoubt}, api.Behind: {Listing, true, doubtAll}, api.NotFound: {Resolving, true, doubtAll},
		api.Throttled: {Watching, false, doubtVersion}, api.Unauthorized: {Watching, false, doubtVersion}, api.Forbidden: {Watching, false, doubtVersion},
		api.Unsupported: {Watching, false, doubtVersion}, api.Invalid: {Watching, false, doubtVersion},
	}
	for _, cause := range causes {
		d := newDriver(Watched)
		d.lasts(time.Second)
		st := d.fail(cause)
		if got := (want{d.state.name(), st.quiet, st.doubt}); got != wants[cause] || st.fatal != "" {
			t.Errorf("%s: got %+v and %q, want %+v", cause, got, st.fatal, wants[cause])
		}
	}
}

func TestALongWatchThatThePathCutsIsRoutine(t *testing.T) {
	for _, cause := range []api.Cause{api.Closed, api.Broken} {
		d := newDriver(Watched)
		for range 5 {
			d.lasts(time.Second)
			if st := d.do(api.Errorf(cause, "cut"), time.Minute, 10*time.Minute); !st.quiet || st.doubt != doubtVersion {
				t.Errorf("%s after a minute: %+v", cause, st)
			}
		}
		if d.fail(cause).quiet {
			t.Errorf("%s twice in a row is routine", cause)
		}
	}
}

func TestNoFailureMakesAHotLoopOrEndsAStream(t *testing.T) {
	for _, cause := range causes {
		for _, failing := range []Origin{Watched, Initial} {
			d := newDriver(failing)
			state, attempts, queued := d.state.name(), 0, false
			for end := d.now.Add(time.Minute); d.now.Before(end) && attempts < 1000; attempts++ {
				if d.state.name() != state {
					d.lasts(0)
					continue
				}
				st := d.fail(cause)
				if queued = queued || st.queue != ""; st.fatal != "" {
					t.Fatalf("%s while %s is fatal", cause, state)
				}
			}
			if attempts > 130 || !queued {
				t.Errorf("%s while %s: %d attempts in a minute, inside the budget: %v", cause, state, attempts, queued)
			}
		}
	}
}

func TestOnlyAHealthyPeriodResetsTheBackoff(t *testing.T) {
	d := newDriver(Watched)
	for range 10 {
		d.fail(api.Broken)
	}
	d.lasts(time.Second)
	if st := d.fail(api.Broken); st.delay < 2*time.Second {
		t.Errorf("one good second brought the delay down to %v", st.delay)
	}
	d.lasts(15 * time.Second)
	if st := d.fail(api.Broken); st.delay > 100*time.Millisecond {
		t.Errorf("the delay is still %v after a whole good watch", st.delay)
	}
}

func TestARollbackIsAcceptedOnlyWhenSeenAgainAndAgain(t *testing.T) {
	d := newDriver(Inferred)
	for i := 1; i <= monitor.Confirmations; i++ {
		if st := d.fail(api.Behind); st.trustList != (i == monitor.Confirmations) {
			t.Errorf("time %d: trustList is %v", i, st.trustList)
		}
	}
}

func TestAMistakeIsFatalOnlyIfTheServerSaysSoAndBeforeAnySuccess(t *testing.T) {
	refusal := func(cause api.Cause, message string) *api.Error {
		return &api.Error{Cause: cause, Err: errors.New(message), Explained: &metav1.Status{Message: message}}
	}
	for _, err := range []*api.Error{refusal(api.Invalid, "field label not supported: a"), refusal(api.Unsupported, "no watch")} {
		d := newDriver(Initial)
		if first, second := d.do(err, 0, 0), d.do(err, 0, 0); first.fatal != "" || second.fatal == "" {
			t.Errorf("%v: fatal is %q, then %q", err, first.fatal, second.fatal)
		}
		d = newDriver(Watched)
		d.lasts(time.Second)
		if d.do(err, 0, 0); d.do(err, 0, 0).fatal != "" {
			t.Errorf("%v ended a stream that had worked", err)
		}
	}
}

func TestTheVariantChangesWhileItFailsAndComesBack(t *testing.T) {
	media := []api.Media{api.Protobuf, api.JSON}
	type variant struct {
		media api.Media
		http1 bool
	}
	d := newDriver(Watched)
	tried := map[variant]bool{}
	for range 4*triesBeforeChange - 1 {
		d.fail(api.Malformed)
		m, http1 := d.path.variant(media)
		tried[variant{m, http1}] = true
	}
	if len(tried) != 4 {
		t.Errorf("tried %d of the 4 variants", len(tried))
	}
	d.lasts(time.Second)
	if m, http1 := d.path.variant(media); m != api.Protobuf || http1 {
		t.Errorf("stayed with %v, HTTP/1.1 %v", m, http1)
	}
}

func TestWatchesEndBeforeAPathCutsThem(t *testing.T) {
	d := newDriver(Watched)
	for range triesBeforeChange {
		d.lasts(time.Second)
		d.do(api.Errorf(api.Broken, "cut"), 10*time.Second, 15*time.Second)
	}
	d.lasts(time.Second)
	if got := d.path.limit(time.Minute); got != 9*time.Second {
		t.Errorf("asks for %v on a path that cuts at 10s", got)
	}
}
