package check_test

import (
	"errors"
	"strconv"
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

func asLists(all []check.Request) []check.Request {
	for i := range all {
		all[i].Lists = true
	}
	return all
}

func TestPoliteWhenAllIdle(t *testing.T) {
	// rounds has 100 streams watch at once, and again after some time.
	rounds := func(after time.Duration, lists bool) (all []check.Request) {
		for i := range 200 {
			all = append(all, check.Request{At: second(-1).Add(time.Duration(i/100) * after), Stream: strconv.Itoa(i % 100), Lists: lists && i >= 100})
		}
		return all
	}
	for name, tc := range map[string]struct {
		requests []check.Request
		want     error
	}{
		"40 a minute":           {requests(400, 1500*time.Millisecond, 0), nil},
		"41 in one minute":      {requests(41, time.Second, 0), check.ErrPolite},
		"an informer's renewal": {rounds(5*time.Minute, false), nil},
		"an early renewal":      {rounds(4*time.Minute, false), check.ErrPolite},
		"a list in its place":   {rounds(5*time.Minute, true), check.ErrPolite},
		"a first watch":         {rounds(5*time.Minute, false)[100:], check.ErrPolite},
	} {
		if err := check.PoliteWhenAllIdle(tc.requests, second(0)); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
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
		"version reads":       {idle(asLists(requests(60, 10*time.Second, 0))), nil},
		"too many reads":      {idle(asLists(requests(60, time.Second, 0))), check.ErrPolite},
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
		if err := check.PoliteInSequence([]check.Request{c.first, c.next}); (err == nil) != c.next.At.Before(c.first.Answered) {
			t.Errorf("%s, in sequence: got %v", name, err)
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
