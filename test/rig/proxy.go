package rig

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
)

// Proxy is a fault proxy that lasts as long as a test, and prints its requests
// if the test fails.
type Proxy struct {
	*faults.Proxy
	tb testing.TB
}

// NewProxy starts one in front of upstream.
func NewProxy(tb testing.TB, upstream *rest.Config, opts faults.Options) *Proxy {
	tb.Helper()
	proxy, err := faults.Start(upstream, opts)
	Must(tb, err)
	tb.Cleanup(func() {
		proxy.Close()
		if !tb.Failed() {
			return
		}
		var text strings.Builder
		requests := proxy.Requests()
		for _, r := range requests[:min(len(requests), 60)] {
			fmt.Fprintf(&text, "%s conn %d %s %s?%s: %d, %d events, error %d, ended by %s after %v %v\n",
				r.Start.Format("15:04:05.000"), r.Connection, r.Verb, r.Path, r.Query.Encode(),
				r.Status, r.Events, r.ErrorCode, r.EndedBy, r.End.Sub(r.Start).Round(time.Millisecond), r.Faults)
		}
		tb.Logf("the first of %d requests:\n%s", len(requests), &text)
	})
	return &Proxy{proxy, tb}
}

// Matching returns the requests that began after since and match.
func (p *Proxy) Matching(since time.Time, match func(faults.Request) bool) []faults.Request {
	return slices.DeleteFunc(p.Requests(), func(r faults.Request) bool { return r.Start.Before(since) || !match(r) })
}

// AwaitRequests waits until Matching gives at least n, and returns those.
func (p *Proxy) AwaitRequests(n int, since time.Time, match func(faults.Request) bool) []faults.Request {
	p.tb.Helper()
	Await(p.tb, func() error {
		if got := len(p.Matching(since, match)); got < n {
			return fmt.Errorf("%d requests match, want %d", got, n)
		}
		return nil
	})
	return p.Matching(since, match)
}

// AwaitWatch waits until a client is past its list. It says that it has synced
// while the proxy may still have the streaming list open, and a fault would then
// be spent on that.
func (p *Proxy) AwaitWatch() {
	p.tb.Helper()
	p.AwaitRequests(1, time.Time{}, func(r faults.Request) bool { return IsServedWatch(r) && !r.IsStreamingList() })
	Await(p.tb, func() error {
		if open := p.Matching(time.Time{}, func(r faults.Request) bool { return r.IsStreamingList() && r.End.IsZero() }); len(open) > 0 {
			return fmt.Errorf("%d streaming lists are open", len(open))
		}
		return nil
	})
}

// AwaitFired waits until an injection has fired n times.
func (p *Proxy) AwaitFired(in *faults.Injection, n int) {
	p.tb.Helper()
	Await(p.tb, func() error {
		if got := in.Fired(); got < n {
			return fmt.Errorf("the fault has fired %d times, want %d", got, n)
		}
		return nil
	})
}

// Away keeps the client from the server while something happens there.
func (p *Proxy) Away(meanwhile func()) {
	p.tb.Helper()
	unavailable := p.Inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
	defer unavailable.Lift()
	p.AwaitFired(unavailable, 1)
	meanwhile()
}

// Gap is Away, after which the client meets expiry, one of the forms of 410.
func (p *Proxy) Gap(expiry faults.Fault, meanwhile func()) {
	p.tb.Helper()
	var expired *faults.Injection
	p.Away(func() {
		meanwhile()
		expired = p.Inject(expiry)
	})
	p.AwaitFired(expired, 1)
}

// IsList reports whether r reads all objects, in pages or as a stream. A list of
// one item, or of an absent name, only asks for the server's version.
func IsList(r faults.Request) bool {
	return r.IsStreamingList() || r.Verb == faults.VerbList && r.Query.Get("limit") != "1" && !strings.Contains(r.Query.Get("fieldSelector"), "steadywatch-probe")
}

// IsServedWatch reports whether r is a watch that got a 200.
func IsServedWatch(r faults.Request) bool {
	return r.Verb == faults.VerbWatch && r.Status == http.StatusOK
}

// IsExpired reports whether r got a 410, in any form.
func IsExpired(r faults.Request) bool {
	return r.Status == http.StatusGone || r.ErrorCode == http.StatusGone
}
