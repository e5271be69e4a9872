package check_test

import (
	"errors"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

func requests(n int, every, retryAfter time.Duration) []check.Request {
	all := make([]check.Request, n)
	for i := range all {
		all[i] = check.Request{At: second(0).Add(time.Duration(i) * every), RetryAfter: retryAfter}
	}
	return all
}

func TestPolite(t *testing.T) {
	idle := func(r []check.Request) error { return check.PoliteWhenIdle(r, 10*time.Minute, 30*time.Second) }
	for name, tc := range map[string]struct{ got, want error }{
		"a burst":             {check.Polite(requests(15, 0, 0)), nil},
		"a hot loop":          {check.Polite(requests(16, 0, 0)), check.ErrPolite},
		"a steady pace":       {check.Polite(requests(100, time.Second, 0)), nil},
		"a warm loop":         {check.Polite(requests(100, time.Second/2, 0)), check.ErrPolite},
		"Retry-After obeyed":  {check.Polite(requests(3, 7*time.Second, 7*time.Second)), nil},
		"Retry-After ignored": {check.Polite(requests(3, 6*time.Second, 7*time.Second)), check.ErrPolite},
		"idle":                {idle(requests(40, 15*time.Second, 0)), nil},
		"restless":            {idle(requests(60, 10*time.Second, 0)), check.ErrPolite},
	} {
		if !errors.Is(tc.got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, tc.got, tc.want)
		}
	}
}

func TestRetryAfterHoldsForWhatFollowsItsAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		first, next check.Request
		want        error
	}{
		"a list after a list":    {check.Request{Lists: true}, check.Request{Lists: true}, check.ErrPolite},
		"a list after a watch":   {check.Request{}, check.Request{Lists: true}, check.ErrPolite},
		"a watch after a list":   {check.Request{Lists: true}, check.Request{}, nil},
		"before the answer came": {check.Request{Answered: second(2)}, check.Request{}, nil},
	} {
		c.first.At, c.first.RetryAfter, c.next.At = second(0), 5*time.Second, second(1)
		if err := check.Polite([]check.Request{c.first, c.next}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestBounded(t *testing.T) {
	for name, tc := range map[string]struct {
		samples []check.Heap
		want    error
	}{
		"flat":               {[]check.Heap{{10, 5000}, {10, 5900}, {10, 4000}}, nil},
		"grows with objects": {[]check.Heap{{10, 5000}, {110, 15000}}, nil},
		"grows with time":    {[]check.Heap{{10, 5000}, {10, 5600}, {10, 6200}}, check.ErrBounded},
		"keeps bodies":       {[]check.Heap{{10, 5000}, {110, 500000}}, check.ErrBounded},
		"one sample":         {[]check.Heap{{10, 5000}}, check.ErrBounded},
	} {
		if err := check.Bounded(tc.samples, 100, 1000); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

func TestPoliteByStream(t *testing.T) {
	throttled := check.Request{At: second(0), RetryAfter: time.Minute}
	for name, c := range map[string]struct {
		next     check.Request
		restarts []time.Time
		want     error
	}{
		"the same stream": {check.Request{At: second(2)}, []time.Time{second(3)}, check.ErrPolite},
		"another stream":  {check.Request{At: second(2), Stream: "b"}, nil, nil},
		"another run":     {check.Request{At: second(2)}, []time.Time{second(1)}, nil},
	} {
		if err := check.PoliteByStream([]check.Request{c.next, throttled}, c.restarts); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
