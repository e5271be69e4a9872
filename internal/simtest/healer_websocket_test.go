package simtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
)

// dial opens a watch of Pods over a WebSocket, and gives up the handshake after 5 s.
func (h *healed) dial(query string) io.ReadCloser {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	config := h.healer.Config()
	r := testkit.Value(http.NewRequestWithContext(ctx, http.MethodGet, config.Host+"/api/v1/pods?watch=true&"+query, nil))
	wsclient.Handshake(r.Header)
	response, err := testkit.Value(rest.HTTPClientFor(config)).Do(r)
	holds(h.t, err)
	h.t.Cleanup(func() { _ = response.Body.Close() })
	testkit.Equal(h.t, response.StatusCode, http.StatusSwitchingProtocols)
	return response.Body
}

// readMessages adds each frame to what [healed.expect] sees.
func (h *healed) readMessages(socket io.ReadCloser) io.ReadCloser {
	go func() {
		for {
			kind, payload, err := wsclient.Read(socket)
			var e struct {
				Type   string
				Object struct {
					Code     int
					Metadata struct{ Name string }
				}
			}
			switch {
			case err != nil:
				return
			case kind != wsclient.Text || json.Unmarshal(payload, &e) != nil:
				h.seen.Add(map[byte]string{wsclient.Pong: "PONG", wsclient.Close: "CLOSE"}[kind])
			case e.Type == "ERROR":
				h.seen.Add(fmt.Sprint("ERROR ", e.Object.Code))
			default:
				h.seen.Add(e.Type + " " + e.Object.Metadata.Name)
			}
		}
	}()
	return socket
}

func TestAWebSocketWatchIsHealed(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		h := heal(c, "application/json", steadywatch.HealOptions{MaxMemory: largeMemory})
		socket := h.readMessages(h.dial("timeoutSeconds=600&resourceVersion=" + h.listed()))
		for _, fault := range []faults.Fault{faults.DeadConnection(), faults.Stall(), faults.ExpiredEvent()} {
			pass(time.Second)
			c.inject(fault, faults.Watches(), faults.Once())
			holds(t, wsclient.Send(socket, wsclient.Ping, ""))
			h.expect(0, "PONG")
			c.put("shop/a")
			h.expect(2*time.Minute, "MODIFIED a")
		}
		h.expect(4*time.Minute, "CLOSE")
	})
}

func TestAWebSocketWatchAcrossAGap(t *testing.T) {
	for memory, want := range map[int64][]string{largeMemory: {"DELETED a", "ADDED b"}, 0: {"ERROR 410", "CLOSE"}} {
		simulateAs(t, want[0], func(_ tb, c *cluster) {
			c.put("shop/a")
			h := heal(c, "application/json", steadywatch.HealOptions{MaxMemory: memory})
			h.readMessages(h.dial("resourceVersion=" + h.listed()))
			pass(time.Second)
			c.inject(faults.Mute(), faults.Watches(), faults.Once())
			c.Delete(simapi.Pods, "shop/a")
			c.put("shop/b")
			c.Compact()
			h.expect(2*time.Minute, want...)
		})
	}
}

func TestASlowWebSocketClientGetsAllEventsAfterItsTimeout(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		h := heal(c, "application/json", steadywatch.HealOptions{MaxMemory: largeMemory})
		socket := h.dial("timeoutSeconds=60&resourceVersion=" + h.listed())
		var want []string
		for range 20 {
			c.put("shop/a")
			want = append(want, "MODIFIED a")
			pass(time.Second)
		}
		c.Compact()
		pass(5 * time.Minute)
		h.readMessages(socket)
		h.expect(time.Minute, append(want, "CLOSE")...)
	})
}

func TestAWebSocketOpensWhileTheServerIsDown(t *testing.T) {
	simulateAs(t, "it comes back", func(_ tb, c *cluster) {
		c.put("shop/a")
		c.inject(faults.Refuse(), faults.For(time.Minute))
		h := heal(c, "application/json", steadywatch.HealOptions{})
		h.readMessages(h.dial("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"))
		h.expect(70*time.Second, "ADDED a", "BOOKMARK ")
	})
	simulateAs(t, "it refuses", func(_ tb, c *cluster) {
		c.inject(faults.Refuse(), faults.For(time.Minute))
		c.inject(faults.Status(http.StatusForbidden))
		h := heal(c, "application/json", steadywatch.HealOptions{})
		h.readMessages(h.dial("resourceVersion=1"))
		h.expect(2*time.Minute, "ERROR 403", "CLOSE")
	})
	simulateAs(t, "it refuses only lists, so the next watch must be passed on", func(_ tb, c *cluster) {
		c.inject(faults.Refuse(), faults.For(time.Minute))
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		c.inject(faults.Status(http.StatusForbidden), faults.Lists())
		h := heal(c, "application/json", steadywatch.HealOptions{})
		h.readMessages(h.dial(""))
		h.expect(2*time.Minute, "ERROR 503", "CLOSE")
	})
}

func TestAWebSocketWatchIsExpected(t *testing.T) {
	for name, leave := range map[string]func(io.ReadCloser) error{
		"close frame":   func(socket io.ReadCloser) error { return wsclient.Send(socket, wsclient.Close, "") },
		"no connection": io.ReadCloser.Close,
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			h := heal(c, "application/json", steadywatch.HealOptions{Expect: []string{simapi.Pods.Plural}})
			socket := h.readMessages(h.dial(""))
			pass(5 * time.Minute)
			testkit.Equal(t, h.livez(), http.StatusOK)
			holds(t, leave(socket))
			pass(5 * time.Minute)
			testkit.Equal(t, h.livez() == http.StatusOK, false)
		})
	}
}

func TestCloseEndsWebSocketWatches(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		h := heal(c, "application/json", steadywatch.HealOptions{})
		h.readMessages(h.dial(""))
		h.dial("") // This client does not read.
		h.expect(time.Second, "ADDED a")
		began := time.Now()
		holds(t, h.healer.Close())
		testkit.Equal(t, time.Since(began) <= time.Second, true, "Close is prompt")
		h.expect(0, "CLOSE")
	})
}
