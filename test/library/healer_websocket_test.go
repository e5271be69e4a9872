package library_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/websocket"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
	"github.com/steadywatch/steadywatch/test/rig"
)

// dial asks for a WebSocket. A header with no value removes one of the handshake.
func dial(t *testing.T, config *rest.Config, target string, header http.Header) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	t.Cleanup(cancel)
	req := testkit.Value(http.NewRequestWithContext(ctx, http.MethodGet, config.Host+target, nil))
	wsclient.Handshake(req.Header)
	maps.Copy(req.Header, header)
	resp, err := testkit.Value(wsclient.HTTP1(config)).Do(req)
	rig.Must(t, err)
	context.AfterFunc(ctx, func() { resp.Body.Close() })
	return resp
}

// nextMessage returns a frame's kind and what it holds.
func nextMessage(t *testing.T, resp *http.Response) string {
	t.Helper()
	kind, payload, err := wsclient.Read(resp.Body)
	var e metav1.WatchEvent
	switch {
	case err != nil:
		return err.Error()
	case kind == wsclient.Binary:
		rig.Must(t, e.Unmarshal(payload))
		return fmt.Sprint("binary ", e.Type, decode(t, e.Object.Raw))
	case kind == wsclient.Text:
		return fmt.Sprint("text ", decode(t, payload), bytes.HasSuffix(payload, []byte("\n")))
	}
	return fmt.Sprintf("%d %q", kind, payload)
}

// webSocketServers returns the server, and all that must answer as it does.
func webSocketServers(t *testing.T) (map[string]*rest.Config, *rig.Proxy) {
	t.Helper()
	path := rig.NewProxy(t, plane.Config(), faults.Options{})
	healer := newHealer(t, path.Config(), largeMemory)
	return map[string]*rest.Config{
		"server": plane.Config(), "served": serve(t, healer), "in process": healer.Config(),
		"faults": rig.NewProxy(t, plane.Config(), faults.Options{}).Config(),
	}, path
}

//nolint:bodyclose // dial does.
func TestAWebSocketWatchIsWhatTheServerGives(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	servers, path := webSocketServers(t)
	version := s.put("a")
	for _, form := range []string{"json", "protobuf", "metadata"} {
		watches := map[string]*http.Response{}
		for name, config := range servers {
			watches[name] = dial(t, config, s.Path()+"?watch=true&resourceVersion="+version, http.Header{"Accept": {forms[form].Watch}})
		}
		compare := func(want string) {
			t.Helper()
			first := nextMessage(t, watches["server"])
			if !strings.Contains(first, want) {
				t.Fatalf("%s: the server sent %.200s, want %s", form, first, want)
			}
			for name, resp := range watches {
				if name != "server" {
					testkit.Equal(t, nextMessage(t, resp), first, form, name)
				}
			}
		}
		send := func(kind byte, payload string) {
			for _, resp := range watches {
				rig.Must(t, wsclient.Send(resp.Body, kind, payload))
			}
		}
		cut := path.Inject(faults.Cut(50), faults.Watches(), faults.Times(2))
		for _, size := range []int{1, 70_000} {
			version = s.putData("a", strings.Repeat("x", size))
			compare("MODIFIED")
		}
		testkit.Equal(t, cut.Fired(), 2, "cuts")
		send(wsclient.Text, "ignored")
		send(wsclient.Ping, "hello")
		compare(`10 "hello"`)
		send(wsclient.Close, "")
		compare(`8 "\x03\xe8"`)
		compare("EOF")
	}
}

//nolint:bodyclose // dial does.
func TestAWebSocketHandshakeGetsTheServersAnswer(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	servers, _ := webSocketServers(t)
	watch := s.Path() + "?watch=true&timeoutSeconds=1"
	for name, c := range map[string]struct {
		target string
		header http.Header
		want   string
	}{
		"to its timeout":   {watch, nil, `101 s3pPLMBiTxaQ9kYGzzhZRbK+xOo=  8 "\x03\xe8" EOF`},
		"a subprotocol":    {watch, http.Header{"Sec-Websocket-Protocol": {"any"}}, "= any 8"},
		"two subprotocols": {watch, http.Header{"Sec-Websocket-Protocol": {"a, b"}}, "400"},
		"no origin":        {watch, http.Header{"Origin": nil}, "403"},
		"an old version":   {watch, http.Header{"Sec-Websocket-Version": {"8"}}, "400"},
		"no such resource": {"/api/v1/absent?watch=true", nil, "404"},
		"no rights":        {watch, http.Header{"Impersonate-User": {"nobody"}}, "403"},
		"a bad selector":   {watch + "&fieldSelector=a%3Db", nil, "400"},
		"another upgrade":  {watch, http.Header{"Upgrade": {"h2c"}}, "200"},
	} {
		t.Run(name, func(t *testing.T) {
			responses, answers := map[string]*http.Response{}, map[string]string{}
			for name, config := range servers {
				responses[name] = dial(t, config, c.target, c.header)
			}
			for name, resp := range responses {
				answers[name] = fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Sec-Websocket-Accept"), " ", resp.Header.Get("Sec-Websocket-Protocol"), " ")
				if resp.StatusCode == http.StatusSwitchingProtocols {
					answers[name] += nextMessage(t, resp) + " " + nextMessage(t, resp)
				} else {
					answers[name] += string(testkit.Value(io.ReadAll(resp.Body)))
				}
			}
			if !strings.Contains(answers["server"], c.want) {
				t.Errorf("the server answered %s, want %s", answers["server"], c.want)
			}
			for name, answer := range answers {
				testkit.Equal(t, answer, answers["server"], name)
			}
		})
	}
}

func TestClientGosWebSocketWorksThroughAHealerAndIsReported(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	s.put("a")
	healer := newHealer(t, plane.Config(), 0)
	transport, holder, err := websocket.RoundTripperFor(healer.Config())
	rig.Must(t, err)
	req := testkit.Value(http.NewRequestWithContext(t.Context(), http.MethodGet, plane.Config().Host+s.Path()+"?watch=true", nil))
	req.Header.Set("Origin", "https://localhost")
	conn, err := websocket.Negotiate(transport, holder, req, "any")
	rig.Must(t, err)
	defer conn.Close()
	_, message, err := conn.ReadMessage()
	rig.Must(t, err)
	testkit.Equal(t, bytes.HasPrefix(message, []byte(`{"type":"ADDED"`)), true, "an event")
	testkit.Equal(t, healer.Unprotected()["upgrade"], 1, "reports")
}
