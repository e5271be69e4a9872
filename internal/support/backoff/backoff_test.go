package backoff

import (
	"net/http"
	"testing"
	"time"
)

func TestDelayDoublesUpToItsLimitWithJitter(t *testing.T) {
	for n, most := range map[int]time.Duration{1: first, 3: 4 * first, 7: 5 * time.Second, 1 << 30: 5 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 100 {
			d := Delay(n, 5*time.Second)
			if seen[d] = true; d < most/2 || d > most {
				t.Fatalf("delay %d is %v, want the upper half of %v", n, d, most)
			}
		}
		if len(seen) < 50 {
			t.Errorf("delay %d took only %d values", n, len(seen))
		}
	}
}

func TestRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "7": 7 * time.Second, "86400": LongestRetryAfter,
		"Mon, 01 Jan 2001 00:00:30 GMT": 30 * time.Second, "Sun, 31 Dec 2000 00:00:00 GMT": 0,
	} {
		if got := RetryAfter(http.Header{"Retry-After": {value}, "Date": {"Mon, 01 Jan 2001 00:00:00 GMT"}}); got != want {
			t.Errorf("%q: got %v, want %v", value, got, want)
		}
	}
}
