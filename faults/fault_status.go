package faults

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Status answers with an HTTP status from 400 to 599 and a Status body: 500 as
// when etcd has no leader, 503 during a shutdown, 401 for an expired token, 403
// while RBAC is being rewritten.
func Status(code int) Fault {
	checkCode(code, "Status")
	return statusFault(fmt.Sprintf("status-%d", code), nil, func(r Request) *metav1.Status {
		if code == http.StatusForbidden {
			return failure(code, fmt.Sprintf("%s is forbidden: cannot %s resource %q in API group %q in the namespace %q",
				r.Resource.GroupResource(), r.Verb, r.Resource.Resource, r.Resource.Group, r.Namespace))
		}
		return failure(code, http.StatusText(code))
	})
}

func checkCode(code int, function string) {
	if code < 400 || code > 599 {
		panic(fmt.Sprintf("faults.%s(%d): the code must be from 400 to 599", function, code))
	}
}

func statusFault(name string, hits func(Request) bool, status func(Request) *metav1.Status) Fault {
	return Fault{name: name, hits: hits, onRequest: fireThen(func(x *exchange, _ *Injection) error {
		return x.answerStatus(status(x.record))
	})}
}

var reasons = map[int]metav1.StatusReason{
	http.StatusBadRequest:          metav1.StatusReasonBadRequest,
	http.StatusUnauthorized:        metav1.StatusReasonUnauthorized,
	http.StatusForbidden:           metav1.StatusReasonForbidden,
	http.StatusNotFound:            metav1.StatusReasonNotFound,
	http.StatusMethodNotAllowed:    metav1.StatusReasonMethodNotAllowed,
	http.StatusNotAcceptable:       metav1.StatusReasonNotAcceptable,
	http.StatusConflict:            metav1.StatusReasonConflict,
	http.StatusGone:                metav1.StatusReasonExpired,
	http.StatusUnprocessableEntity: metav1.StatusReasonInvalid,
	http.StatusTooManyRequests:     metav1.StatusReasonTooManyRequests,
	http.StatusInternalServerError: metav1.StatusReasonInternalError,
	http.StatusServiceUnavailable:  metav1.StatusReasonServiceUnavailable,
	http.StatusGatewayTimeout:      metav1.StatusReasonTimeout,
}

func failure(code int, message string) *metav1.Status {
	return &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Reason: reasons[code], Message: message,
	}
}

// answerStatus indents the body, as the server does for some user agents. That
// catches a client which reads an error line by line, as if it were events.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/handlers/negotiation/negotiate.go#L102
func (x *exchange) answerStatus(status *metav1.Status) error {
	body, err := json.MarshalIndent(status, "", "  ")
	if err != nil {
		return errAborted
	}
	header := http.Header{"Content-Type": {"application/json"}}
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	return x.answer(int(status.Code), header, append(body, '\n'))
}
