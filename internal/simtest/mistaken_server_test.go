package simtest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// These tests check that faults do not make an ordinary server pass for an unusual one.

// passesEvents lets through the events of a watch that pass. After one that stalls, nothing comes.
// It gets the number of each event in its watch, from 0, and must follow ignoresAccept.
func passesEvents(decide func(n int, typ string) (passes, stalls bool)) quirk {
	return func(r *http.Request, next roundTrip) (*http.Response, error) {
		resp, err := next(r)
		if err != nil || resp.StatusCode != http.StatusOK || !isWatch(r) {
			return resp, err
		}
		in := resp.Body
		reader, writer := io.Pipe()
		go func() {
			defer in.Close()
			for n, decoder := 0, json.NewDecoder(in); ; n++ {
				var event map[string]any
				err := decoder.Decode(&event)
				passes, stalls := decide(n, fmt.Sprint(event["type"]))
				if err == nil && passes {
					err = json.NewEncoder(writer).Encode(event)
				}
				if stalls {
					<-r.Context().Done()
					err = r.Context().Err()
				}
				if err != nil {
					writer.CloseWithError(err)
					return
				}
			}
		}()
		resp.Body = reader
		return resp, nil
	}
}

func TestLostDeletionsAreNotTakenForAServerWithNoHistory(t *testing.T) {
	losesDeletions := passesEvents(func(_ int, typ string) (passes, stalls bool) { return typ != "DELETED", false })
	simulateQuirks(t, "pods", []quirk{ignoresAccept, losesDeletions}, func(t tb, c *cluster) {
		f := follow(c, podOptions{AuditEvery: time.Minute})
		reported := false
		for i := range 240 {
			c.put(fmt.Sprint("shop/p", i))
			c.Delete(simapi.Pods, fmt.Sprint("shop/p", i-2))
			pass(time.Second)
			reported = reported || i >= 180 && !f.live()
		}
		testkit.Equal(t, reported, true, "still reported")
	})
}

func TestLostReplaysAreNotTakenForAServerWithNoHistory(t *testing.T) {
	var losing atomic.Bool
	losesFirst := passesEvents(func(n int, typ string) (passes, stalls bool) {
		return n > 0 || typ == "ERROR" || !losing.Load(), false
	})
	simulateQuirks(t, "pods", []quirk{ignoresAccept, losesFirst}, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		c.put("shop/a")
		losing.Store(true)
		for i := range 4 {
			pass(22 * time.Second)
			c.put(fmt.Sprint("shop/p", i))
		}
		losing.Store(false)
		pass(recovery)
		f.news()
		testkit.Equal(t, f.status().MaxSilence, maxSilence, "bound")

		refusal := c.inject(faults.Status(503), faults.Interrupt())
		pass(time.Second)
		c.put("shop/brief")
		c.Delete(simapi.Pods, "shop/brief")
		refusal.Lift()
		pass(recovery)
		f.expect("ADDED shop/brief", "DELETED shop/brief")
	})
}

func TestWatchesThatStallAfterAnEventAreNotTakenForAnIgnoredTimeout(t *testing.T) {
	stallsAfterOne := passesEvents(func(int, string) (passes, stalls bool) { return true, true })
	for name, quirks := range map[string][]quirk{"streaming": nil, "paged": {refusesWith(422, has("sendInitialEvents"))}} {
		simulateQuirks(t, name, append(quirks, ignoresAccept, stallsAfterOne), func(t tb, c *cluster) {
			c.put("shop/a")
			f := start(c, podOptions{}, nil)
			f.Promise = check.LongestWatch
			pass(3 * time.Minute)
			for i := range 50 {
				c.put(fmt.Sprint("shop/p", i))
			}
			within(t, 4*time.Minute, "a stall is reported", func() bool {
				return strings.Contains(strings.Join(f.Log.Lines(), ""), "a watch has stopped before")
			})
		})
	}
}

func TestAStallInsideAnEventIsNotTakenForAnIgnoredTimeout(t *testing.T) {
	simulateQuirks(t, "pods", []quirk{ignoresTimeout}, func(t tb, c *cluster) {
		f := followUnusual(c, podOptions{})
		f.staysReady(2 * time.Minute)
		plainWatches := faults.Matching(func(r faults.Request) bool { return !r.Query.Has("sendInitialEvents") })
		c.inject(faults.StallAfter(20), faults.Watches(), plainWatches, faults.Interrupt())
		c.put("shop/a")
		within(t, check.BookmarkMaxSilence, "not live", func() bool { return !f.live() })
	})
}

func TestALateEventDoesNotHideAStall(t *testing.T) {
	var stalled, late atomic.Bool
	stalls := passesEvents(func(int, string) (passes, stalls bool) {
		if late.Swap(false) {
			time.Sleep(14 * time.Second)
			return true, true
		}
		return !stalled.Load(), stalled.Load()
	})
	simulateQuirks(t, "pods", []quirk{ignoresAccept, stalls}, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		f.Promise = check.LongestWatch
		pass(13 * time.Second) // The event comes 3 s after the first short watch should have ended.
		stalled.Store(true)
		late.Store(true)
		c.put("shop/a")
		pass(3 * time.Minute)
		f.expect("ADDED shop/a")
		for range 300 {
			if pass(time.Second); f.live() {
				t.Fatalf("live in a stall")
			}
		}
	})
}
