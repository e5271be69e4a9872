package faults_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
)

// expected corrects what a plain watch would see. No close frame can follow a part of a message.
func (b *fixture) expected(fault faults.Fault, plain string) string {
	if b.webSocket && fault.String() == "truncate" {
		return strings.Replace(plain, "undecodable", "aborted", 1)
	}
	return plain
}

// dial opens a quiet watch, and collects its frames.
func (b *fixture) dial() (body io.Reader, frames *testkit.List[string]) {
	r, _ := http.NewRequestWithContext(b.t.Context(), http.MethodGet, b.Config().Host+configMaps+"?watch=true&timeoutSeconds=10&resourceVersion=2", nil)
	wsclient.Handshake(r.Header)
	response, err := b.client.Do(r)
	testkit.Must(b.t, err)
	b.t.Cleanup(func() { _ = response.Body.Close() })
	frames = new(testkit.List[string])
	go func() {
		for {
			kind, payload, err := wsclient.Read(response.Body)
			if err != nil {
				frames.Add(err.Error())
				return
			}
			frames.Add(fmt.Sprintf("%d %.8q", kind, payload))
		}
	}()
	return response.Body, frames
}

func TestPingsOfAWebSocket(t *testing.T) {
	const pong, event, closed = `10 "hello"`, `1 "{\"type\":"`, `8 "\x03\xe8"`
	for name, c := range map[string]struct {
		faults []faults.Fault
		want   []string
	}{
		"no fault":         {nil, []string{event, pong, closed, "EOF"}},
		"stall":            {[]faults.Fault{faults.Stall()}, []string{pong}},
		"frozen":           {[]faults.Fault{faults.FrozenBackend()}, []string{pong}},
		"dead":             {[]faults.Fault{faults.DeadConnection()}, nil},
		"inside a message": {[]faults.Fault{faults.StallAfter(5)}, nil},
		"between chunks":   {[]faults.Fault{faults.Pause(2 * time.Second), faults.SplitChunks(5)}, []string{event, pong, closed, "EOF"}},
		"half a message":   {[]faults.Fault{faults.PartialEvent(), faults.CleanClose()}, []string{"unexpected EOF"}},
		"abort":            {[]faults.Fault{faults.ResetStream()}, []string{"EOF"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, faults.Options{HTTP1: true}, runtime.ContentTypeJSON, func(b *fixture) {
				body, frames := b.dial()
				for _, fault := range c.faults {
					b.Inject(fault)
				}
				b.server.create()
				time.Sleep(time.Second)
				_ = wsclient.Send(body, wsclient.Ping, "hello") // A closed connection shows in the frames.
				time.Sleep(time.Minute)
				testkit.Equal(b.t, frames.All(), c.want)
			})
		})
	}
}

func TestTheRecordOfAWebSocket(t *testing.T) {
	inBubble(t, faults.Options{HTTP1: true}, runtime.ContentTypeJSON, func(b *fixture) {
		body, frames := b.dial()
		b.server.create()
		synctest.Wait()
		testkit.Must(b.t, wsclient.Send(body, wsclient.Close, ""))
		r := b.last()
		testkit.Equal(b.t, fmt.Sprintln(r.Verb, r.WebSocket, r.Status, r.Accepted(), r.Events, r.EndedBy), "watch true 101 true 1 client\n")
		testkit.Equal(b.t, frames.All()[1:], []string{`8 "\x03\xe8"`, "EOF"})
	})
}
