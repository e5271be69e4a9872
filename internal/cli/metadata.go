package cli

import (
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/output"
)

// metadataEvent gives an event of --metadata-only the form of any other.
func metadataEvent(e steadywatch.Event[metav1.PartialObjectMetadata]) (output.Event, error) {
	object, objectErr := metadataJSON(e.Object)
	old, oldErr := metadataJSON(e.Old)
	if err := errors.Join(objectErr, oldErr); err != nil {
		return output.Event{}, fmt.Errorf("cannot write the metadata of %s %q as JSON: %w", e.Resource.GroupResource(), e.Name, err)
	}
	return output.Event{
		Type:            e.Type,
		ID:              e.ID,
		Attempt:         e.Attempt,
		Resource:        e.Resource,
		Namespace:       e.Namespace,
		Name:            e.Name,
		UID:             e.UID,
		ResourceVersion: e.ResourceVersion,
		Object:          object,
		Old:             old,
		Initial:         e.Initial,
		Inferred:        e.Inferred,
		Err:             e.Err,
	}, nil
}

func metadataJSON(m *metav1.PartialObjectMetadata) (*json.RawMessage, error) {
	if m == nil {
		return nil, nil
	}
	body, err := json.Marshal(m)
	return new(json.RawMessage(body)), err
}
