package outage

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhatIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tracker Tracker
		fail := func(after time.Duration, cause string, want bool) {
			t.Helper()
			if time.Sleep(after); tracker.Fail(cause, errors.New(cause)) != want {
				t.Errorf("%s after %v: want log = %v", cause, after, want)
			}
		}
		fail(0, "a", true)
		fail(0, "b", true)
		fail(0, "a", false)
		fail(Reminder-time.Second, "b", false)
		fail(time.Second, "b", true)
		if lasted, log := tracker.End(); lasted != Reminder || !log {
			t.Errorf("End() = %v, %v", lasted, log)
		}
		for i := range burst + 1 {
			fail(0, "a", i < burst)
			if _, log := tracker.End(); log != (i < burst) {
				t.Errorf("the end of short outage %d: log = %v", i, log)
			}
		}
		fail(0, "a", false)
		fail(short, "a", true)
	})
}

func TestTheLogEndsWithThePresentReason(t *testing.T) {
	type failure struct{ cause, text string } // %d in text is another number each time
	refused := failure{"unreachable", "dial tcp 10.0.0.1:%d: connection refused"}
	for name, tc := range map[string]struct {
		phases [][]failure // each lasts 5 minutes, and its failures take turns
		want   int
	}{
		"only a port changes":   {[][]failure{{refused}}, 1},
		"only a limit grows":    {[][]failure{{{"stalled", "%d: nothing for 8s"}}, {{"stalled", "%d: nothing for 16s"}}}, 1},
		"within one cause":      {[][]failure{{refused}, {{"unreachable", "x509: expired at 2026-01-01T00:00:00Z, now is %d"}}}, 2},
		"an exit code":          {[][]failure{{{"plugin", "%d: exit code 1"}}, {{"plugin", "%d: exit code 127"}}}, 2},
		"back to the first":     {[][]failure{{refused}, {{"unauthorized", "%d: 401"}}, {refused}}, 3},
		"two that take turns":   {[][]failure{{refused, {"unreachable", "%d: reset"}}}, 1},
		"a new text every time": {[][]failure{{{"gateway", "request x%c"}}}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tracker Tracker
				logged := 0
				for _, phase := range tc.phases {
					for i := range 300 {
						f := phase[i%len(phase)]
						if tracker.Fail(f.cause, fmt.Errorf(f.text, 40000+i)) {
							logged++
						}
						time.Sleep(time.Second)
					}
				}
				if logged != tc.want {
					t.Errorf("logged %d times, want %d", logged, tc.want)
				}
			})
		})
	}
}
