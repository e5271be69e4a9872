package rule

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// metadataEvent gives an event of MetadataOnly the form of any other.
func metadataEvent(e steadywatch.Event[metav1.PartialObjectMetadata]) output.Event {
	return output.Event{
		Type:            e.Type,
		ID:              e.ID,
		Attempt:         e.Attempt,
		Resource:        e.Resource,
		Namespace:       e.Namespace,
		Name:            e.Name,
		UID:             e.UID,
		ResourceVersion: e.ResourceVersion,
		Object:          metadataJSON(e.Object),
		Old:             metadataJSON(e.Old),
		Initial:         e.Initial,
		Inferred:        e.Inferred,
		AlertKey:        e.AlertKey,
		Since:           e.Since,
		Err:             e.Err,
	}
}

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
