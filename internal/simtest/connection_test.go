package simtest_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// breaks are the faults that end a request, and cost the server no history.
var breaks = []faults.Fault{
	faults.Refuse(), faults.Reset(), faults.ResetStream(), faults.CleanClose(), faults.EmptyBody(),
	faults.Status(500), faults.Status(503), faults.ErrorEvent(500),
	faults.Cut(100), faults.Truncate(100), faults.Garbage(),
}

func TestABrokenWatchResumesWithEveryChange(t *testing.T) {
	for _, fault := range breaks {
		t.Run(fault.String(), func(t *testing.T) {
			eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
				c.put("shop/still")
				r := start()
				r.awaitSync(time.Second)
				c.inject(fault, faults.For(10*time.Second), faults.Interrupt())
				c.churn(10 * time.Second)
				r.settles(maxSilence, check.Lossless)
				holds(t, check.Polite(c.asked()))
			})
		})
	}
}

func TestAFirstAttemptThatFailsIsRetried(t *testing.T) {
	for _, fault := range breaks {
		simulateAs(t, fault.String(), func(t tb, c *cluster) {
			c.shuffle()
			c.inject(fault, faults.For(10*time.Second))
			f := start(c, podOptions{}, nil)
			c.churn(10 * time.Second)
			f.awaitSync(maxSilence)
			c.shuffle()
			f.settles(time.Second, check.Lossless)
			holds(t, check.Polite(c.asked()))
		})
	}
}

func TestAServerThatIsNotUpYetIsSaidAtOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		down := c.inject(faults.Refuse())
		f := start(c, podOptions{}, nil)
		pass(time.Second)
		testkit.Mentions(t, f.status().Err, "refused", strings.TrimPrefix(c.config.Host, "https://"))
		testkit.Equal(t, len(f.Warnings()) > 0, true, "it is logged")
		testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
		down.Lift()
		f.awaitSync(5 * time.Second)
		testkit.Equal(t, f.probe("/readyz"), http.StatusOK, "/readyz")
	})
}

func TestSilenceEndsInTime(t *testing.T) {
	watch := []faults.Rule{faults.Watches(), faults.Once()}
	for name, tc := range map[string]struct {
		path  faults.Options
		fault faults.Fault
		rules []faults.Rule
		limit time.Duration
	}{
		"a dead HTTP2 connection": {faults.Options{}, faults.DeadConnection(), nil, 10 * time.Second},
		"a dead HTTP1 connection": {faults.Options{HTTP1: true}, faults.DeadConnection(), watch, maxSilence},
		"a frozen backend":        {faults.Options{}, faults.FrozenBackend(), nil, maxSilence},
		"a stall":                 {faults.Options{}, faults.Stall(), watch, maxSilence},
		"a stall inside an event": {faults.Options{}, faults.StallAfter(100), watch, maxSilence},
		"headers that never come": {faults.Options{}, faults.NoHeaders(), watch, maxSilence},
	} {
		// The limit holds wherever in the life of a watch the fault falls.
		for _, phase := range []time.Duration{0, 7 * time.Second, 14 * time.Second} {
			t.Run(fmt.Sprint(name, " after ", phase), func(t *testing.T) {
				simulateOver(t, tc.path, func(t tb, c *cluster) {
					f := follow(c, podOptions{})
					pass(2*maxSilence + phase)
					in := c.inject(tc.fault, tc.rules...)
					within(t, maxSilence, "the fault fires", func() bool { c.put("shop/busy"); return in.Fired() > 0 })
					c.shuffle()
					f.settles(tc.limit, check.Lossless)
					testkit.Equal(t, c.OpenWatches() <= 2, true, "open watches") // the server may not know of the dead one
				})
			})
		}
	}
}

func TestAListThatStallsIsGivenUp(t *testing.T) {
	for _, fault := range []faults.Fault{faults.NoHeaders(), faults.Stall(), faults.StallAfter(300)} {
		t.Run(fault.String(), func(t *testing.T) {
			eachWayToList(t, func(_ tb, c *cluster) {
				c.churn(time.Second)
				c.inject(fault, faults.Lists(), faults.StreamingLists(), faults.For(5*time.Second))
				f := start(c, podOptions{}, nil)
				f.awaitSync(maxSilence + 5*time.Second)
				f.settles(0, check.Lossless)
			})
		})
	}
}

func TestDiscoveryThatHangsIsGivenUp(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		hang := c.inject(faults.HangingDiscovery())
		c.Install(simapi.Widgets)
		f := start(c, objectOptions{Resources: []string{"wd"}}, nil)
		pass(maxSilence)
		testkit.Mentions(t, f.status().Err, "wd")
		hang.Lift()
		f.awaitSync(recovery)
	})
}

func TestOneDisconnectLeavesOneWatch(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		for _, fault := range breaks {
			c.proxy.Inject(fault, faults.Once())
		}
		c.churn(5 * time.Minute)
		f.settles(recovery, check.Lossless)
		testkit.Equal(t, c.OpenWatches(), 1, "open watches")
	})
}

// A path that always cuts, buffers or corrupts in the same way stops a client
// that only asks again in the same way.

func TestAPathThatKeepsCuttingIsOvercome(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Cut(8 << 10), faults.Truncate(8 << 10)} {
		t.Run(fault.String(), func(t *testing.T) {
			eachWayToList(t, func(t tb, c *cluster) {
				for i := range 200 { // several times what one response can carry
					c.put(fmt.Sprint("shop/pod-", i))
				}
				c.inject(fault)
				f := start(c, podOptions{}, nil)
				f.awaitSync(10 * time.Minute)
				c.churn(time.Minute)
				f.settles(recovery, check.Lossless)
				holds(t, check.Polite(c.asked()))
			})
		})
	}
}

func TestAPathThatCutsAfterEveryEventMakesNoHotLoop(t *testing.T) {
	const period = time.Minute
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		cut := c.inject(faults.Cut(300), faults.Interrupt())
		for end := time.Now().Add(period); time.Now().Before(end); pass(200 * time.Millisecond) {
			c.put("shop/busy")
		}
		if events := len(f.Events.All()); events < 10 {
			t.Errorf("%d events got through in %v, want at least 10", events, period)
		}
		holds(t, check.Polite(c.asked()))
		cut.Lift()
		f.settles(recovery, check.Lossless)
	})
}

func TestAPathThatBuffersDelaysButLosesNothing(t *testing.T) {
	eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
		c.shuffle()
		c.inject(faults.Buffer(1 << 20))
		r := start()
		r.awaitSync(recovery)
		c.churn(time.Minute)
		r.settles(maxSilence, check.Lossless)
		holds(t, check.Polite(c.asked()))
	})
}

func TestStreamingListsThatNeverWorkGiveWayToPages(t *testing.T) {
	for _, fault := range []faults.Fault{
		faults.Status(500), faults.Status(400), faults.ErrorEvent(500), faults.EmptyBody(),
		faults.Garbage(), faults.Mute(), faults.Stall(), faults.NoHeaders(),
	} {
		simulateAs(t, fault.String(), func(_ tb, c *cluster) {
			c.shuffle()
			c.inject(fault, faults.StreamingLists())
			f := start(c, podOptions{}, nil)
			f.awaitSync(5 * time.Minute)
			c.shuffle()
			f.settles(time.Second, check.Lossless)
		})
	}
}

func TestAPositionThatAlwaysFailsIsLeftByARelist(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Garbage(), faults.ErrorEvent(500), faults.Cut(50)} {
		simulateAs(t, fault.String(), func(_ tb, c *cluster) {
			f := follow(c, podOptions{})
			position, began := f.status().ResourceVersion, time.Now()
			c.inject(fault, faults.Watches(), faults.Interrupt(), faults.Matching(func(r faults.Request) bool {
				return r.ResourceVersion == position || !r.Start.After(began)
			}))
			pass(time.Second)
			c.shuffle()
			f.settles(10*time.Minute, check.Converged)
		})
	}
}

func TestTheTimeOfAnOutageIsNoReasonToGiveUpHistory(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{})
		down := c.inject(faults.Refuse())
		c.churn(5 * time.Minute)
		down.Lift()
		c.inject(faults.CleanClose(), faults.Watches(), faults.For(12*time.Second))
		f.settles(recovery, check.Lossless)
	})
}

func TestAPathThatCorruptsProtobufGivesWayToJSON(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return textOnly{next} })
		c.shuffle()
		f := start(c, podOptions{}, nil)
		f.awaitSync(5 * time.Minute)
		c.shuffle()
		f.settles(recovery, check.Lossless)
	})
}

// textOnly is a gateway that takes every body for text, and blanks other bytes.
type textOnly struct{ next http.RoundTripper }

func (g textOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := g.next.RoundTrip(r)
	if err == nil {
		resp.Body = blanked{resp.Body}
	}
	return resp, err
}

type blanked struct{ io.ReadCloser }

func (b blanked) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for i, c := range p[:n] {
		if c < ' ' && c != '\n' {
			p[i] = '?'
		}
	}
	return n, err
}

func TestHarmlessFaultsChangeNothing(t *testing.T) {
	for _, fault := range []faults.Fault{faults.SplitChunks(7), faults.RepeatEvents(), faults.BareBookmark(), faults.Latency(300 * time.Millisecond)} {
		t.Run(fault.String(), func(t *testing.T) {
			eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
				c.inject(fault)
				r := start()
				r.awaitSync(5 * time.Second)
				c.shuffle()
				c.shuffle()
				r.settles(maxSilence, check.Lossless)
				testkit.Equal(t, r.Warnings(), nil, "warnings")
			})
		})
	}
}

func TestAChunkMayEndInsideACharacter(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.inject(faults.SplitChunks(3))
		f := follow(c, objectOptions{})
		c.Put(simapi.Pods, "shop/a", `{"metadata":{"annotations":{"note":"żółw 🐢 \"}\n"}}}`)
		testkit.Equal(t, f.last().Object.GetAnnotations()["note"], "żółw 🐢 \"}\n", "annotation")
	})
}

func TestALaggingReplicaBringsNoOldStateBack(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{})
		c.churn(time.Second)
		c.inject(faults.VersionTooLarge(), faults.Times(2), faults.Interrupt())
		c.churn(5 * time.Second)
		f.settles(maxSilence, check.Converged)
	})
}
