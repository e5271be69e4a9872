package faults

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VersionTooLarge answers 504 with the cause ResourceVersionTooLarge to a list
// or watch that names a version, as a replica does that lags behind the client.
// A consistent list, which names none, passes.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/errors.go#L233
func VersionTooLarge() Fault {
	hits := func(r Request) bool { return isListOrWatch(r) && r.namesVersion() }
	return statusFault("version-too-large", hits, func(r Request) *metav1.Status {
		status := failure(http.StatusGatewayTimeout, "Timeout: Too large resource version: "+r.ResourceVersion)
		status.Details = &metav1.StatusDetails{
			Causes:            []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}},
			RetryAfterSeconds: 1,
		}
		return status
	})
}
