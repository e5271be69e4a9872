package rule

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/codec"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// asJSON gives an event of any type the form that sinks take.
func asJSON[T any](e *steadywatch.Event[T], body func(*T) *json.RawMessage) *output.Event {
	return &output.Event{
		Type:            e.Type,
		ID:              e.ID,
		Attempt:         e.Attempt,
		Resource:        e.Resource,
		Namespace:       e.Namespace,
		Name:            e.Name,
		UID:             e.UID,
		ResourceVersion: e.ResourceVersion,
		Object:          body(e.Object),
		Old:             body(e.Old),
		Initial:         e.Initial,
		Inferred:        e.Inferred,
		AlertKey:        e.AlertKey,
		Since:           e.Since,
		Err:             e.Err,
	}
}

func rawJSON(body *json.RawMessage) *json.RawMessage { return body }
func lentJSON(body *codec.Lent) *json.RawMessage     { return (*json.RawMessage)(body) }

func metadataJSON(m *metav1.PartialObjectMetadata) *json.RawMessage {
	if m == nil {
		return nil
	}
	body, err := json.Marshal(m)
	if err != nil {
		// Only managedFields hold raw bytes, which protobuf does not check.
		rest := *m
		rest.ManagedFields = nil
		body, _ = json.Marshal(&rest)
	}
	return new(json.RawMessage(body))
}
