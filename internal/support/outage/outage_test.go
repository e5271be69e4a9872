package outage

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWhatIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tracker Tracker
		fail := func(after time.Duration, cause string, want bool) {
			t.Helper()
			if time.Sleep(after); tracker.Fail(cause) != want {
				t.Errorf("%s after %v: want log = %v", cause, after, want)
			}
		}
		fail(0, "a", true)
		fail(0, "b", true)
		fail(Reminder-time.Second, "a", false)
		fail(time.Second, "a", true)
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
