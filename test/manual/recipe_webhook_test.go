package manual_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// A receiver checks signatures, and refuses the first request of its namespace.
type receiver struct {
	t         *testing.T
	verifier  *standardwebhooks.Webhook
	namespace string

	mu       sync.Mutex
	refused  string
	accepted []string
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var e struct {
		Type   string
		Object corev1.Event
	}
	body, _ := io.ReadAll(request.Body) // a part of it fails the signature
	if err := r.verifier.Verify(body, request.Header); err != nil {
		r.t.Error(err)
	}
	if err := json.Unmarshal(body, &e); err != nil {
		r.t.Error(err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch id := request.Header.Get("Webhook-Id"); {
	case e.Object.Namespace != r.namespace: // the server has warnings of its own
	case r.refused == "":
		r.refused = id
		w.WriteHeader(http.StatusServiceUnavailable)
	case len(r.accepted) == 0 && id != r.refused:
		r.t.Errorf("the retry of %s has the ID %s", r.refused, id)
	default:
		r.accepted = append(r.accepted, fmt.Sprint(e.Type, " ", e.Object.Name, " ", e.Object.Count))
	}
}

func (r *receiver) received() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.accepted)
}

// receive starts a receiver, and returns it and its address.
func (r *reader) receive(secret string) (*receiver, string) {
	r.t.Helper()
	verifier, err := standardwebhooks.NewWebhook(secret)
	testkit.Must(r.t, err)
	hook := &receiver{t: r.t, verifier: verifier, namespace: r.shop}
	server := httptest.NewServer(hook)
	r.t.Cleanup(server.Close)
	return hook, server.URL
}

// postsEvents makes its secret as the manual says.
func postsEvents(r *reader, s sample) {
	secret := r.output(r.with[0].text + " | tee secret")
	hook, url := r.receive(secret)
	r.replace("https://example.com", url)
	r.createEvent("pulled", corev1.EventTypeNormal)
	poster := r.start(s.text)
	eventually(r.t, []string{"ADDED pulled 1"}, hook.received)
	stop(poster)
}

func shipsWarnings(r *reader, s sample) {
	t := r.t
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte("a secret of at least 24 bytes"))
	hook, url := r.receive(secret)
	r.env = append(r.env, "URL="+url, "STEADYWATCH_WEBHOOK_SECRET="+secret)
	ctx, events := t.Context(), cluster.Client.CoreV1().Events(r.shop)

	r.createEvent("pulled", corev1.EventTypeNormal)
	backoff := r.createEvent("backoff", corev1.EventTypeWarning)
	shipper := r.start(s.text)
	eventually(t, []string{"ADDED backoff 1"}, hook.received)
	backoff.Count++
	_, err := events.Update(ctx, backoff, metav1.UpdateOptions{})
	testkit.Must(t, err)
	eventually(t, []string{"ADDED backoff 1", "MODIFIED backoff 2"}, hook.received)

	stop(shipper)
	testkit.Must(t, events.Delete(ctx, "backoff", metav1.DeleteOptions{}))
	r.createEvent("evicted", corev1.EventTypeWarning)
	shipper = r.start(s.text)
	eventually(t, []string{"ADDED backoff 1", "MODIFIED backoff 2", "ADDED evicted 1"}, hook.received)
	stop(shipper)
}
