package faults

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are aggregated discovery. Its own types are in k8s.io/api, which a
// program should not have to link for only a few names.
type (
	aggregatedList struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []aggregatedGroup `json:"items"`
	}
	aggregatedGroup struct {
		Metadata metav1.ObjectMeta   `json:"metadata"`
		Versions []aggregatedVersion `json:"versions,omitempty"`
	}
	aggregatedVersion struct {
		Version   string               `json:"version"`
		Resources []aggregatedResource `json:"resources,omitempty"`
		Freshness string               `json:"freshness,omitempty"`
	}
	aggregatedResource map[string]json.RawMessage
)

func (r aggregatedResource) name() (name string) {
	_ = json.Unmarshal(r["resource"], &name) // one without a name matches none
	return name
}
