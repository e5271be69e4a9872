package faults_test

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestFaultsHitAnOpenWatch(t *testing.T) {
	const healthy = "ADDED 3 @2s, ADDED 4 @3s, end @10s"
	for _, c := range []struct {
		fault faults.Fault
		want  string
		by    faults.Side
		last  string
	}{
		{faults.Reset(), "reset @1s", faults.ByFault, ""},
		{faults.ResetStream(), "aborted @1s", faults.ByFault, ""},
		{faults.CleanClose(), "end @1s", faults.ByFault, ""},
		{faults.Cut(0), "aborted @2s", faults.ByFault, ""},
		{faults.Truncate(30), "undecodable @2s", "", ""},
		{faults.Garbage(), "undecodable @1s", faults.ByClient, ""},
		{faults.DeadConnection(), "silence @20s", "", ""},
		{faults.FrozenBackend(), "silence @20s", faults.ByClient, ""},
		{faults.Stall(), "silence @20s", faults.ByClient, ""},
		{faults.StallAfter(30), "silence @20s", faults.ByClient, ""},
		{faults.ExpiredEvent(), "ERROR 410 @1s, end @1s", faults.ByFault, ""},
		{faults.ErrorEvent(500), "ERROR 500 @1s, end @1s", faults.ByFault, ""},
		{faults.SplitChunks(7), healthy, faults.ByServer, "4"},
		{faults.Buffer(1 << 20), "ADDED 3 @10s, ADDED 4 @10s, end @10s", faults.ByServer, "4"},
		{faults.Latency(4 * time.Second), "ADDED 3 @6s, ADDED 4 @7s, end @10s", faults.ByServer, "4"},
		{faults.Mute(), "end @10s", faults.ByServer, ""},
		{faults.DropEvents(), "ADDED 4 @3s, end @10s", faults.ByServer, "4"},
		{faults.RepeatEvents(), "ADDED 3 @2s, " + healthy, faults.ByServer, "4"},
		{faults.SpuriousChanges(2), "MODIFIED 3 @1s, MODIFIED 3 @1s, " + healthy, faults.ByServer, "4"},
		{faults.BareBookmark(), "BOOKMARK 2 @1s, " + healthy, faults.ByServer, "4"},
		{faults.WrongType(), "undecodable @2s", faults.ByClient, "3"},
	} {
		t.Run(c.fault.String(), func(t *testing.T) {
			forEachKindOfWatch(t, func(b *fixture) {
				transcript, in := b.watchThrough(c.fault, faults.Once())
				testkit.Equal(b.t, transcript, b.expected(c.fault, c.want))
				testkit.Equal(b.t, in.Fired(), 1)
				r := b.last()
				testkit.Equal(b.t, r.Faults, []string{c.fault.String()})
				testkit.Equal(b.t, r.LastResourceVersion, c.last)
				if c.by != "" {
					testkit.Equal(b.t, r.EndedBy, c.by)
				}
			})
		})
	}
}

func TestFaultsHitNewRequests(t *testing.T) {
	const (
		listed  = "2 items at 2"
		watched = "ADDED 2 @0s, end @10s"
	)
	for _, c := range []struct {
		fault       faults.Fault
		list, watch string
	}{
		{faults.Refuse(), "no answer: refused", "no answer: refused"},
		{faults.Reset(), "no answer: reset", "no answer: reset"},
		{faults.Status(503), "503 ServiceUnavailable", "503 ServiceUnavailable"},
		{faults.Status(401), "401 Unauthorized", "401 Unauthorized"},
		{faults.Status(403), "403 Forbidden", "403 Forbidden"},
		{faults.NotFound(), `404 "404 page not found\n"`, `404 "404 page not found\n"`},
		{faults.Throttle(time.Second), "429 TooManyRequests", "429 TooManyRequests"},
		{faults.EmptyBody(), "undecodable", "end @0s"},
		{faults.NoHeaders(), "no answer: silence", "no answer: silence"},
		{faults.Stall(), "0 bytes, silence", "silence @20s"},
		{faults.StallAfter(50), "50 bytes, silence", "silence @20s"},
		{faults.Cut(50), "50 bytes, aborted", "aborted @0s"},
		{faults.Truncate(50), "undecodable", "undecodable @0s"},
		{faults.CleanClose(), listed, "end @0s"},
		{faults.VersionTooLarge(), listed, "504 Timeout"},
		{faults.WrongType(), "undecodable", "undecodable @0s"},
		{faults.SplitChunks(1), listed, watched},
		{faults.Latency(time.Second), listed, "ADDED 2 @2s, end @11s"},
	} {
		t.Run(c.fault.String(), func(t *testing.T) {
			forEachKindOfWatch(t, func(b *fixture) {
				in := b.Inject(c.fault)
				testkit.Equal(b.t, b.list(""), c.list)
				testkit.Equal(b.t, b.watch("resourceVersion=1"), b.expected(c.fault, c.watch))
				testkit.Must(b.t, in.Wait(b.t.Context()))
				in.Lift()
				testkit.Equal(b.t, b.list(""), listed)
				testkit.Equal(b.t, b.watch("resourceVersion=1"), watched)
			})
		})
	}
}

func TestRefuseResetsOpenConnections(t *testing.T) {
	forEachKindOfWatch(t, func(b *fixture) {
		transcript, in := b.watchThrough(faults.Refuse(), faults.Times(2))
		testkit.Equal(b.t, transcript, "reset @1s")
		testkit.Equal(b.t, b.last().EndedBy, faults.ByFault)
		testkit.Equal(b.t, b.list(""), "no answer: refused")
		testkit.Equal(b.t, b.last().Verb, faults.VerbDial)
		testkit.Equal(b.t, b.list(""), "no answer: refused")
		testkit.Equal(b.t, b.list(""), "4 items at 4")
		testkit.Equal(b.t, in.Fired(), 2)
	})
}

func TestPingsFindADeadConnectionButNotAFrozenBackend(t *testing.T) {
	for _, c := range []struct {
		fault      faults.Fault
		want       string
		connection int
	}{
		{faults.DeadConnection(), "4 items at 4", 2},
		{faults.FrozenBackend(), "no answer: silence", 1},
		{faults.Stall(), "4 items at 4", 1},
	} {
		t.Run(c.fault.String(), func(t *testing.T) {
			withDefaults(t, func(b *fixture) {
				b.watchThrough(c.fault, faults.Watches())
				time.Sleep(time.Minute) // past the ping, and short of the idle timeout
				testkit.Equal(b.t, b.list(""), c.want)
				testkit.Equal(b.t, b.last().Connection, c.connection)
				b.client = clientFor(b.t, b.Config())
				testkit.Equal(b.t, b.list(""), "4 items at 4")
			})
		})
	}
}

func TestExpiryLastsUntilTheClientHasANewerVersion(t *testing.T) {
	relists := map[string]func(*fixture){
		"list":           func(b *fixture) { b.list("") },
		"streaming list": func(b *fixture) { b.watch("sendInitialEvents=true") },
	}
	for name, relist := range relists {
		for _, c := range []struct {
			fault      faults.Fault
			open, gone string
		}{
			{faults.ExpiredEvent(), "ERROR 410 @1s, end @1s", "ERROR 410 @0s, end @0s"},
			{faults.ExpiredStatus(), "end @1s", "410 Expired"},
		} {
			t.Run(c.fault.String()+" "+name, func(t *testing.T) {
				forEachEncoding(t, func(b *fixture) {
					transcript, _ := b.watchThrough(c.fault, faults.Watches())
					testkit.Equal(b.t, transcript, c.open)
					testkit.Equal(b.t, b.watch("resourceVersion=2"), c.gone)
					testkit.Equal(b.t, b.watch("resourceVersion=2"), c.gone)
					relist(b)
					testkit.Equal(b.t, b.watch("resourceVersion=4"), "end @10s")
					testkit.Equal(b.t, b.watch("resourceVersion=3"), c.gone)
				})
			})
		}
	}
}

func TestExpiredStatusReachesAClientThatIsUpToDate(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		time.AfterFunc(time.Second, func() { b.Inject(faults.ExpiredStatus()) })
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "end @1s")
		b.list("limit=1")
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "410 Expired")
		b.list("")
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "end @10s")
	})
}

func TestExpiredContinueSkipsTheFirstPage(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		b.Inject(faults.ExpiredContinue())
		testkit.Equal(b.t, b.list("limit=1&continue="), "2 items at 2")
		testkit.Equal(b.t, b.list("limit=1&continue=abc"), "410 Expired")
	})
}

func TestNoStreamingListsSkipsWatches(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		b.Inject(faults.NoStreamingLists())
		testkit.Equal(b.t, b.watch("sendInitialEvents=true"), "422 Invalid")
		testkit.Equal(b.t, b.watch("resourceVersion=2"), "end @10s")
	})
}

func TestBareBookmarkWaitsForTheEndOfInitialEvents(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		b.Inject(faults.BareBookmark())
		testkit.Equal(b.t, b.watch("sendInitialEvents=true"), "ADDED 1 @0s, ADDED 2 @0s, BOOKMARK 2 @0s, BOOKMARK 2 @0s, end @10s")
	})
}

func TestThrottleRoundsRetryAfterUp(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		b.Inject(faults.Throttle(1500 * time.Millisecond))
		b.list("")
		testkit.Equal(b.t, b.last().RetryAfter, 2*time.Second)
	})
}

func TestCutAlwaysFallsInsideAnEvent(t *testing.T) {
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		inBubble(t, faults.Options{}, mediaType, func(b *fixture) {
			raw := func() string {
				return b.ask(configMaps+"?watch=true&timeoutSeconds=1", func(r io.Reader) string {
					body, _ := io.ReadAll(r)
					return string(body)
				})
			}
			whole := raw()
			event := len(whole) / 2 // both are of one size
			for n := range len(whole) {
				b.Inject(faults.Truncate(n), faults.Once())
				split := b.Inject(faults.SplitChunks(50))
				got := raw()
				split.Lift()
				if rest := len(got) % event; rest == 0 || rest == event-1 || len(got) < n-1 || len(got) > n+1 || !strings.HasPrefix(whole, got) {
					b.t.Errorf("%s, after %d bytes: got %q", mediaType, n, got)
				}
			}
		})
	}
}

func TestSplitChunksSplitsCharacters(t *testing.T) {
	inBubble(t, faults.Options{HTTP1: true}, runtime.ContentTypeJSON, func(b *fixture) {
		b.Inject(faults.SplitChunks(1000))
		conn := dialTLS(b.t, b.Config())
		_, err := io.WriteString(conn, "GET "+configMaps+" HTTP/1.1\r\nHost: x\r\nConnection: close\r\nAuthorization: Bearer "+b.Config().BearerToken+"\r\n\r\n")
		testkit.Must(b.t, err)
		raw, err := io.ReadAll(conn)
		testkit.Must(b.t, err)
		if !bytes.Contains(raw, []byte("h\xc3\r\n")) || bytes.Contains(raw, []byte("世")) {
			b.t.Errorf("characters arrived whole:\n%q", raw)
		}
	})
}

func TestDiscoveryFaults(t *testing.T) {
	const (
		groups     = "example.com example.org"
		aggregated = "example.com widgets gadgets example.org things"
		failed     = "503 ServiceUnavailable"
		silent     = "no answer: silence"
		oneStale   = "example.com Stale example.org things"
	)
	words := regexp.MustCompile(`example\.\w+|widgets|gadgets|things|Stale`)
	summarize := func(r io.Reader) string {
		body, _ := io.ReadAll(r)
		return strings.Join(words.FindAllString(string(body), -1), " ")
	}
	for name, c := range map[string]struct {
		fault faults.Fault
		want  []string // the groups, example.com, example.org, aggregated
	}{
		"stale resource": {faults.StaleDiscovery("widgets.example.com"), []string{groups, "gadgets", "things", "example.com gadgets example.org things"}},
		"stale group":    {faults.StaleDiscovery("example.com"), []string{"example.org", `404 "404 page not found\n"`, "things", "example.org things"}},
		"all stale":      {faults.StaleDiscovery(), []string{groups, "", "", groups}},
		"unknown name":   {faults.StaleDiscovery("pods"), []string{groups, "widgets gadgets", "things", aggregated}},
		"group fails":    {faults.FailingDiscovery("example.com"), []string{groups, failed, "things", oneStale}},
		"all fail":       {faults.FailingDiscovery(), slices.Repeat([]string{failed}, 4)},
		"group hangs":    {faults.HangingDiscovery("example.com"), []string{groups, silent, "things", oneStale}},
		"all hang":       {faults.HangingDiscovery(), slices.Repeat([]string{silent}, 4)},
	} {
		t.Run(name, func(t *testing.T) {
			withDefaults(t, func(b *fixture) {
				in := b.Inject(c.fault)
				testkit.Equal(b.t, b.list(""), "2 items at 2")
				got := []string{b.ask("/apis", summarize), b.ask("/apis/example.com/v1", summarize), b.ask("/apis/example.org/v1", summarize)}
				b.info.MediaType = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
				testkit.Equal(b.t, append(got, b.ask("/apis", summarize)), c.want)
				testkit.Equal(b.t, in.Fired() > 0, name != "unknown name")
			})
		})
	}
}

func TestMeaninglessArgumentsPanic(t *testing.T) {
	for want, call := range map[string]func(){
		"faults.Status(200): the code must be from 400 to 599":          func() { faults.Status(http.StatusOK) },
		"faults.SplitChunks(0): the argument must be at least 1":        func() { faults.SplitChunks(0) },
		`faults.LateCRD("pods"): the name must be a plural and a group`: func() { faults.LateCRD("pods") },
		"faults.Times(0): the argument must be at least 1":              func() { faults.Times(0) },
		"faults.For(0s): the argument must be at least 1ns":             func() { faults.For(0) },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() { testkit.Equal[any](t, recover(), want) }()
			call()
		})
	}
}
