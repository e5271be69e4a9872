package recipes_test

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

func TestShipWarningEvents(t *testing.T) {
	t.Parallel()
	r := load(t, "Ship Warning Events")
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte("a secret of at least 24 bytes"))
	verifier, err := standardwebhooks.NewWebhook(secret)
	must(t, err)
	hook := &receiver{t: t, verifier: verifier, namespace: r.namespace}
	server := httptest.NewServer(hook)
	t.Cleanup(server.Close)
	r.env = append(r.env, "URL="+server.URL, "STEADYWATCH_WEBHOOK_SECRET="+secret)

	ctx, events := t.Context(), cluster.Client.CoreV1().Events(r.namespace)
	record := func(name, eventType string) *corev1.Event {
		event, err := events.Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: name},
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: r.namespace, Name: "web"},
			Type:           eventType,
			Count:          1,
		}, metav1.CreateOptions{})
		must(t, err)
		return event
	}

	record("pulled", corev1.EventTypeNormal)
	backoff := record("backoff", corev1.EventTypeWarning)
	shipper := r.start()
	eventually(t, []string{"ADDED backoff 1"}, hook.received)
	backoff.Count++
	_, err = events.Update(ctx, backoff, metav1.UpdateOptions{})
	must(t, err)
	eventually(t, []string{"ADDED backoff 1", "MODIFIED backoff 2"}, hook.received)

	shipper.stop()
	must(t, events.Delete(ctx, "backoff", metav1.DeleteOptions{}))
	record("evicted", corev1.EventTypeWarning)
	shipper = r.start()
	eventually(t, []string{"ADDED backoff 1", "MODIFIED backoff 2", "ADDED evicted 1"}, hook.received)
	shipper.stop()
}
