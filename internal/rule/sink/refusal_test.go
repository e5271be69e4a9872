package sink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// usesAttempt reports whether one failure of s sets an event aside, with one attempt allowed.
func usesAttempt(t *testing.T, s Sink) bool {
	t.Helper()
	s, path := withDeadLetter(t, s, 1)
	err := s.Deliver(t.Context(), event("a"))
	if flusher, ok := s.(Flusher); ok {
		err = flusher.Flush(t.Context())
	}
	aside := testkit.Read(t, path) != ""
	if aside != (err == nil) {
		t.Fatalf("the error is %v, and the file holds %q", err, testkit.Read(t, path))
	}
	return aside
}

func TestOnlyAnswersAboutTheEventSpendAnAttempt(t *testing.T) {
	for want, statuses := range map[bool][]int{
		true:  {400, 403, 409, 413, 415, 422, 431, 500},
		false: {301, 307, 401, 404, 405, 407, 408, 410, 425, 429, 502, 503, 504, 507, 521, 522, 523, 529, 530},
	} {
		for _, status := range statuses {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
			if got := usesAttempt(t, webhookTo(t, server)); got != want {
				t.Errorf("%d spends an attempt: %v", status, got)
			}
		}
	}
}

func TestAReceiverThatNeverGotTheEventSpendsNoAttempt(t *testing.T) {
	crash := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	testkit.Equal(t, usesAttempt(t, webhookTo(t, httptest.NewServer(crash))), true)

	gone := httptest.NewServer(crash)
	w := webhookTo(t, gone)
	gone.Close()
	testkit.Equal(t, usesAttempt(t, w), false)

	testkit.Equal(t, usesAttempt(t, webhookTo(t, httptest.NewTLSServer(crash))), false) // It is not trusted.

	demanding := httptest.NewUnstartedServer(crash)
	demanding.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	demanding.StartTLS()
	opts := webhookTo(t, demanding).opts
	opts.Roots = x509.NewCertPool()
	opts.Roots.AddCert(demanding.Certificate())
	testkit.Equal(t, usesAttempt(t, NewWebhook(opts)), false)
}

func TestAnIdleConnectionThatIsClosedIsNoFailure(t *testing.T) {
	var requests atomic.Int32
	w := webhookTo(t, httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		testkit.Equal(t, len(r.Header["Idempotency-Key"]), 0)
		if requests.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	})))
	testkit.Must(t, w.Deliver(t.Context(), event("a")))
	testkit.Must(t, w.Deliver(t.Context(), event("b")))
}

func TestAnAttemptThatEndsWithTheRunIsNotSpent(t *testing.T) {
	s, path := withDeadLetter(t, refusing{}, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	fails(t, s.Deliver(ctx, event("a")), "no")
	testkit.Equal(t, testkit.Read(t, path), "")
}

// throttled is a selective receiver that is busy at some calls.
type throttled struct {
	selective
	busy func() bool
}

func (r *throttled) Flush(ctx context.Context) error {
	if r.busy() {
		r.held = ""
		return errors.New("busy")
	}
	return r.selective.Flush(ctx)
}

func TestBisectingFinishesWithAReceiverThatIsOftenBusy(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		var names, good, bad, aside []string
		for i, refused := range rapid.SliceOfN(rapid.Bool(), 1, 12).Draw(r, "refused") {
			if name := fmt.Sprint(i, ","); refused {
				names, bad = append(names, "x"+name), append(bad, "x"+name)
			} else {
				names, good = append(names, name), append(good, name)
			}
		}
		calls, every := 0, rapid.IntRange(1, 4).Draw(r, "it takes one call in")
		inner := &throttled{busy: func() bool { calls++; return calls%every != 0 }}
		s, _ := withDeadLetter(t, inner, rapid.IntRange(1, 3).Draw(r, "attempts"))
		s.(*bisector).opts.SetAside = func(e *output.Event, _ error) { aside = append(aside, e.Name) }

		// Other streams may add to a batch before it comes again.
		for size := rapid.IntRange(1, len(names)).Draw(r, "size"); len(names) > 0; size++ {
			size = min(size, len(names))
			for _, name := range names[:size] {
				testkit.Must(t, s.Deliver(t.Context(), event(name)))
			}
			if s.(Flusher).Flush(t.Context()) == nil {
				names = names[size:]
			}
			if calls > 1000 {
				r.Fatal("the halving does not end")
			}
		}
		if inner.accepted != strings.Join(good, "") || !slices.Equal(aside, bad) {
			r.Fatalf("accepted %s and set aside %s, want %s and %s", inner.accepted, aside, good, bad)
		}
	})
}

// GitHub's API, for one, throttles with 403.
func TestAForbiddenThatSaysWhenToRetrySpendsNoAttempt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusForbidden)
	}))
	testkit.Equal(t, usesAttempt(t, webhookTo(t, server)), false)
}
