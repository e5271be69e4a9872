package faults

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NoStreamingLists refuses streaming lists with 422, as a server does that is
// too old for them or has the WatchList feature off.
// See https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/internalversion/validation/validation.go#L61
func NoStreamingLists() Fault {
	return statusFault("no-streaming-lists", Request.IsStreamingList, func(Request) *metav1.Status {
		const cause = "Forbidden: sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled"
		status := failure(http.StatusUnprocessableEntity, `ListOptions.meta.k8s.io "" is invalid: sendInitialEvents: `+cause)
		status.Details = &metav1.StatusDetails{
			Group: metav1.GroupName, Kind: "ListOptions",
			Causes: []metav1.StatusCause{{Type: metav1.CauseTypeForbidden, Field: "sendInitialEvents", Message: cause}},
		}
		return status
	})
}
