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

// bench drives a machine with attempts that take no time.
type driver struct {
	machine
	now time.Time
}

func newDriver(pending Origin) *driver {
	return &driver{newMachine(Config{MaxSilence: 30 * time.Second, Fields: "a=b"}, Checkpoint{PendingList: pending}), time.Unix(1, 0)}
}

func (b *driver) do(o outcome) step {
	o.state, o.began, o.ended = b.state, b.now, b.now.Add(o.busy)
	o.streamed, o.busy = b.state == Listing && !b.strategy.paged, 0
	st := b.next(o)
	b.now = o.ended.Add(st.delay)
	return st
}

func (b *driver) fail(cause api.Cause) step {
	return b.do(outcome{err: api.Errorf(cause, "it failed"), opened: true, needsList: b.state == Listing})
}

func (b *driver) lasts(d time.Duration) { b.do(outcome{busy: d, timeout: d}) }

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
		b := newDriver(Watched)
		b.lasts(time.Second)
		st := b.fail(cause)
		if got := (want{b.state, st.quiet, st.audit}); got != wants[cause] || st.fatal != "" {
			t.Errorf("%s: got %+v and %q, want %+v", cause, got, st.fatal, wants[cause])
		}
	}
}

func TestNoFailureMakesAHotLoopOrEndsAStream(t *testing.T) {
	for _, cause := range causes {
		for _, failing := range []State{Watching, Listing} {
			b := newDriver(Watched)
			b.state = failing
			attempts := 0
			for end := b.now.Add(time.Minute); b.now.Before(end) && attempts < 1000; attempts++ {
				if b.state != failing {
					b.do(outcome{needsList: failing == Listing})
				} else if st := b.fail(cause); st.fatal != "" {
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
	b := newDriver(Watched)
	for range 10 {
		b.fail(api.Broken)
	}
	b.lasts(time.Second)
	if st := b.fail(api.Broken); st.delay < 2*time.Second {
		t.Errorf("one good second brought the delay down to %v", st.delay)
	}
	b.lasts(15 * time.Second)
	if st := b.fail(api.Broken); st.delay > 100*time.Millisecond {
		t.Errorf("the delay is still %v after a whole good watch", st.delay)
	}
}

func TestARollbackIsBelievedOnlyWhenSeenAgainAndAgain(t *testing.T) {
	b := newDriver(Inferred)
	for i := 1; i <= confirmations; i++ {
		if st := b.fail(api.Behind); st.trustList != (i == confirmations) {
			t.Errorf("sighting %d: rewind is %v", i, st.trustList)
		}
	}
}

func TestAMistakeIsFatalOnlyOnTheServersWordAndBeforeAnySuccess(t *testing.T) {
	refusal := func(cause api.Cause, message string) outcome {
		return outcome{err: &api.Error{Cause: cause, Err: errors.New(message), Explained: &metav1.Status{Message: message}}, needsList: true}
	}
	for _, o := range []outcome{refusal(api.Invalid, "field label not supported: a"), refusal(api.Unsupported, "no watch")} {
		b := newDriver(Initial)
		if first, second := b.do(o), b.do(o); first.fatal != "" || second.fatal == "" {
			t.Errorf("%v: fatal is %q, then %q", o.err, first.fatal, second.fatal)
		}
		b = newDriver(Watched)
		b.lasts(time.Second)
		if b.do(o); b.do(o).fatal != "" {
			t.Errorf("%v ended a stream that had worked", o.err)
		}
	}
}

func TestTheWayChangesWhileItLeadsNowhereAndComesBack(t *testing.T) {
	media := []api.Media{api.Protobuf, api.JSON}
	type variant struct {
		media api.Media
		http1 bool
	}
	b := newDriver(Watched)
	tried := map[variant]bool{}
	for range 4*triesBeforeChange - 1 {
		b.fail(api.Malformed)
		m, http1 := b.strategy.variant(media)
		tried[variant{m, http1}] = true
	}
	if len(tried) != 4 {
		t.Errorf("tried %d of the 4 ways", len(tried))
	}
	b.lasts(time.Second)
	if m, http1 := b.strategy.variant(media); m != api.Protobuf || http1 {
		t.Errorf("stayed with %v, HTTP/1.1 %v", m, http1)
	}
}

func TestWatchesEndBeforeAPathCutsThem(t *testing.T) {
	b := newDriver(Watched)
	for range triesBeforeChange {
		b.lasts(time.Second)
		b.do(outcome{err: api.Errorf(api.Broken, "cut"), busy: 10 * time.Second, timeout: 15 * time.Second})
	}
	b.lasts(time.Second)
	if got := b.watchTimeout(); got != 8*time.Second {
		t.Errorf("asks for %v on a path that cuts at 10s", got)
	}
}
