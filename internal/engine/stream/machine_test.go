package stream

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/api"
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

func (d *driver) do(o outcome) step {
	o.state, o.began, o.ended = d.state, d.now, d.now.Add(o.busy)
	o.streamed, o.busy = d.state == Listing && !d.strategy.paged, 0
	st := d.next(o)
	d.now = o.ended.Add(st.delay)
	return st
}

func (d *driver) fail(cause api.Cause) step {
	return d.do(outcome{err: api.Errorf(cause, "it failed"), opened: true, needsList: d.state == Listing})
}

func (d *driver) lasts(duration time.Duration) { d.do(outcome{busy: duration, timeout: duration}) }

func TestEachWatchFailureHasItsNextStep(t *testing.T) {
	type want struct {
		state State
		quiet bool
		audit auditLevel
	}
	wants := map[api.Cause]want{
		api.Unreachable: {Watching, false, auditFull}, api.Stalled: {Watching, false, auditFull}, api.ServerError: {Watching, false, auditFull},
		api.Broken: {Watching, false, auditVersion}, api.Malformed: {Watching, false, auditVersion}, api.Closed: {Watching, true, auditVersion},
		api.Expired: {Listing, true, auditNone}, api.Behind: {Listing, true, auditFull}, api.NotFound: {Resolving, true, auditFull},
		api.Throttled: {Watching, false, auditVersion}, api.Unauthorized: {Watching, false, auditVersion}, api.Forbidden: {Watching, false, auditVersion},
		api.Unsupported: {Watching, false, auditVersion}, api.Invalid: {Watching, false, auditVersion},
	}
	for _, cause := range causes {
		d := newDriver(Watched)
		d.lasts(time.Second)
		st := d.fail(cause)
		if got := (want{d.state, st.quiet, st.audit}); got != wants[cause] || st.fatal != "" {
			t.Errorf("%s: got %+v and %q, want %+v", cause, got, st.fatal, wants[cause])
		}
	}
}

func TestNoFailureMakesAHotLoopOrEndsAStream(t *testing.T) {
	for _, cause := range causes {
		for _, failing := range []State{Watching, Listing} {
			d := newDriver(Watched)
			d.state = failing
			attempts := 0
			for end := d.now.Add(time.Minute); d.now.Before(end) && attempts < 1000; attempts++ {
				if d.state != failing {
					d.do(outcome{needsList: failing == Listing})
				} else if st := d.fail(cause); st.fatal != "" {
					t.Fatalf("%s while %s is fatal", cause, failing)
				}
			}
			if attempts > 130 {
				t.Errorf("%s while %s: %d attempts in a minute", cause, failing, attempts)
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
	for i := 1; i <= confirmations; i++ {
		if st := d.fail(api.Behind); st.trustList != (i == confirmations) {
			t.Errorf("time %d: trustList is %v", i, st.trustList)
		}
	}
}

func TestAMistakeIsFatalOnlyIfTheServerSaysSoAndBeforeAnySuccess(t *testing.T) {
	refusal := func(cause api.Cause, message string) outcome {
		return outcome{err: &api.Error{Cause: cause, Err: errors.New(message), Explained: &metav1.Status{Message: message}}, needsList: true}
	}
	for _, o := range []outcome{refusal(api.Invalid, "field label not supported: a"), refusal(api.Unsupported, "no watch")} {
		d := newDriver(Initial)
		if first, second := d.do(o), d.do(o); first.fatal != "" || second.fatal == "" {
			t.Errorf("%v: fatal is %q, then %q", o.err, first.fatal, second.fatal)
		}
		d = newDriver(Watched)
		d.lasts(time.Second)
		if d.do(o); d.do(o).fatal != "" {
			t.Errorf("%v ended a stream that had worked", o.err)
		}
	}
}

func TestTheStrategyChangesWhileItFailsAndComesBack(t *testing.T) {
	media := []api.Media{api.Protobuf, api.JSON}
	type variant struct {
		media api.Media
		http1 bool
	}
	d := newDriver(Watched)
	tried := map[variant]bool{}
	for range 4*triesBeforeChange - 1 {
		d.fail(api.Malformed)
		m, http1 := d.strategy.variant(media)
		tried[variant{m, http1}] = true
	}
	if len(tried) != 4 {
		t.Errorf("tried %d of the 4 variants", len(tried))
	}
	d.lasts(time.Second)
	if m, http1 := d.strategy.variant(media); m != api.Protobuf || http1 {
		t.Errorf("stayed with %v, HTTP/1.1 %v", m, http1)
	}
}

func TestWatchesEndBeforeAPathCutsThem(t *testing.T) {
	d := newDriver(Watched)
	for range triesBeforeChange {
		d.lasts(time.Second)
		d.do(outcome{err: api.Errorf(api.Broken, "cut"), busy: 10 * time.Second, timeout: 15 * time.Second})
	}
	d.lasts(time.Second)
	if got := d.watchTimeout(); got != 8*time.Second {
		t.Errorf("asks for %v on a path that cuts at 10s", got)
	}
}
