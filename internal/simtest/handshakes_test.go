package simtest_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// An old kube-apiserver listens long before it answers, and must then work through
// every handshake that was begun, while its own requests wait behind them.
func TestAServerThatListensBeforeItAnswersIsNotFloodedWithHandshakes(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
		var starting atomic.Bool
		var dials atomic.Int32
		dial := c.config.Dial
		c.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1); starting.Load() {
				unanswered, _ := net.Pipe()
				return unanswered, nil
			}
			return dial(ctx, network, address)
		}
		var options objectOptions
		for i := range 200 {
			options.Namespaces = append(options.Namespaces, fmt.Sprint("team-", i))
		}
		f := follow(c, options)
		pass(5 * time.Second)

		starting.Store(true)
		c.inject(faults.Reset(), faults.Once())
		for second := range 90 {
			dials.Store(0)
			if pass(time.Second); dials.Load() > 16 {
				t.Fatalf("%d dials in second %d", dials.Load(), second)
			}
		}
		starting.Store(false)
		dials.Store(0)
		within(t, 2*maxSilence, "all are live again", f.live)
		if dials.Load() > 20 {
			t.Errorf("%d dials once the server answered", dials.Load())
		}
	})
}

func TestManyStreamsWaitForAStartingServerOnFewConnectionsAndRecoverSoon(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var starting atomic.Bool
		var dials atomic.Int32
		dial := c.config.Dial
		c.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if starting.Load() {
				dials.Add(1)
				unanswered, _ := net.Pipe()
				return unanswered, nil
			}
			return dial(ctx, network, address)
		}
		var teams []string
		for i := range 500 {
			teams = append(teams, fmt.Sprint("team-", i))
		}
		f := follow(c, podOptions{Namespaces: teams})
		pass(5 * time.Second)
		starting.Store(true)
		c.inject(faults.Reset(), faults.Interrupt(), faults.For(time.Second))
		pass(time.Minute)
		if starting.Store(false); dials.Load() > 5*60 {
			t.Errorf("%d dials in a minute", dials.Load())
		}
		within(t, 2*maxSilence, "all are live again", f.live)
	})
}
