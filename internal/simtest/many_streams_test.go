package simtest_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// A size is a number of streams: one for each resource in each namespace.
type size struct{ resources, namespaces int }

func (s size) streams() int { return s.resources * s.namespaces }

func (s size) String() string { return fmt.Sprintf("%dx%d", s.resources, s.namespaces) }

func nthResource(i int) simapi.Resource {
	return simapi.Resource{Group: "example.com", Version: "v1", Plural: fmt.Sprint("part", i, "s"), Kind: fmt.Sprint("Part", i)}
}

func nthNamespace(i int) string { return fmt.Sprint("team-", i) }

// install serves the resources, and returns the options that follow them.
func (s size) install(c *cluster) (opts objectOptions) {
	for i := range s.resources {
		c.Install(nthResource(i))
		opts.Resources = append(opts.Resources, nthResource(i).Plural)
	}
	for i := range s.namespaces {
		c.Put(simapi.Namespaces, nthNamespace(i))
		opts.Namespaces = append(opts.Namespaces, nthNamespace(i))
	}
	c.Put(nthResource(0), nthNamespace(0)+"/still")
	return opts
}

// large adds the sizes that take too long for every change. They run with -days 1 or more.
func large(sizes []size, more ...size) []size {
	if *campaignDays < 1 {
		return sizes
	}
	return append(sizes, more...)
}

// eachSize runs a test on a server whose revision moves by itself, as a real one's does.
func eachSize(t *testing.T, sizes []size, test func(tb, *cluster, size)) {
	t.Helper()
	for _, s := range sizes {
		simulateAs(t, s.String(), func(t tb, c *cluster) {
			c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
			test(t, c, s)
		})
	}
}

// followMany is like follow. Its checkers compare with the first resource.
func followMany(c *cluster, opts objectOptions) *run {
	c.t.Helper()
	f := prepare(c, opts)
	// Reading the status of thousands of streams each second would take most of the test's time.
	f.Start(c.t.Context(), sampleEvery*time.Duration(1+len(opts.Namespaces)*len(opts.Resources)/50), nil)
	c.t.Cleanup(f.finish)
	f.of(nthResource(0), simapi.Selection{})
	f.awaitSync(2 * time.Minute)
	within(c.t, time.Minute, "all streams are watching", func() bool {
		return !slices.ContainsFunc(f.Status(), func(s steadywatch.Status) bool { return s.State != steadywatch.Watching })
	})
	return f.run
}

// notLive returns the streams that are not live.
func (r *run) notLive() []steadywatch.Status {
	return slices.DeleteFunc(r.watcher.Status(), func(s steadywatch.Status) bool { return s.Live })
}

// staysLive lets time go by, in which no stream may change its state or be warned about.
func (r *run) staysLive(d time.Duration) {
	r.c.t.Helper()
	from, warnings := time.Now(), len(r.Warnings())
	pass(d)
	for _, s := range r.watcher.Status() {
		if !s.Live || s.Since.After(from) {
			r.c.t.Fatalf("%s has not been live all the time: %+v", s.Name, s)
		}
	}
	if more := r.Warnings()[warnings:]; len(more) > 0 {
		r.c.t.Errorf("warnings:\n%s", tail(more))
	}
}

// received returns the requests that have reached the server since a time, and match.
func (c *cluster) received(since time.Time, match func(simapi.Request) bool) []simapi.Request {
	return slices.DeleteFunc(c.Requests(), func(r simapi.Request) bool { return r.At.Before(since) || !match(r) })
}

func isPlainWatch(r simapi.Request) bool { return r.Verb == simapi.Watch && !r.Lists() }

// keptTheBudget checks the requests that have reached the server since a time.
func (c *cluster) keptTheBudget(since time.Time) {
	c.t.Helper()
	var requests []check.Request
	for _, r := range c.Requests() {
		requests = append(requests, check.Request{At: r.At, Lists: !isPlainWatch(r), Stream: r.Path})
	}
	holds(c.t, check.PoliteWhenAllIdle(requests, since))
}
