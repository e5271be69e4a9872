package faults

import (
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Throttle answers 429 with a Status of several lines, as an overloaded server
// may. Retry-After is retryAfter, rounded up to whole seconds.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/server/filters/priority-and-fairness.go#L377
func Throttle(retryAfter time.Duration) Fault {
	atLeast(1, retryAfter, "Throttle")
	return statusFault("throttle", nil, func(Request) *metav1.Status {
		status := failure(http.StatusTooManyRequests, "Too many requests, please try again later.")
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32((retryAfter + time.Second - 1) / time.Second)}
		return status
	})
}
