package proxy

import (
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/proxy/limit"
	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// acceptAfter is how long a WebSocket's handshake waits for the server's answer. Clients have a time
// limit for it: fabric8 waits 10 s, and does not try a first watch again. A refusal that comes
// later is an ERROR event.
const acceptAfter = 3 * time.Second

// serveWebSocket is [Healer.serveWatch] for a watch over a WebSocket.
func (h *Healer) serveWebSocket(w http.ResponseWriter, r *http.Request, c clientRequest) bool {
	socket, r := wswatch.New(w, r)
	defer socket.Shutdown()
	defer time.AfterFunc(acceptAfter, socket.Accept).Stop()
	out := frames{w: w, socket: socket}
	if strings.HasPrefix(c.selection.Media.Watch, runtime.ContentTypeProtobuf) {
		out.format = wire.Protobuf // No header could tell the client that an error is in JSON.
	}
	if !h.healWatch(out, r, c) {
		if socket.Decline() {
			return false
		}
		out.fail(metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable,
			Message: "steadywatch: the server answered too late for this WebSocket; watch again",
		})
	}
	// The watch is over, however long its client takes to close.
	c.attempt.End()
	limit.EndList(r.Context())
	return true
}
