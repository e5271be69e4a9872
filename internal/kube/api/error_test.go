package api

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// The wordings are those of k8s.io/apiserver and k8s.io/apimachinery at the releases named.
func TestTheRefusalsOfEachReleaseGetTheirCause(t *testing.T) {
	const (
		tooLarge     = "Timeout: Too large resource version: 900, current: 200"
		future       = "etcdserver: mvcc: required revision is a future revision"
		initializing = "storage is (re)initializing"
		badOptions   = `ListOptions.meta.k8s.io "" is invalid: `
	)
	const answer, event, both = 1, 2, 3 // as the HTTP answer, or as an ERROR event
	for _, tc := range []struct {
		what    string
		form    int
		code    int32
		reason  metav1.StatusReason
		message string
		want    Cause
	}{
		{"all: a watch from before the cache", event, 410, "Expired", "too old resource version: 5 (200)", Expired},
		{"all: a watch from before a compaction", event, 410, "Expired", "The resourceVersion for the provided watch is too old.", Expired},
		{"all: an exact list from before a compaction", answer, 410, "Expired", "The resourceVersion for the provided list is too old.", Expired},
		{"all: a page after a compaction", both, 410, "Expired", "The provided continue parameter is too old to display a consistent list result.", Expired},
		{"1.33: an exact list from before the cache", answer, 410, "Expired", "too old resource version: 5", Expired},
		{"all: a watch at a compaction", event, 500, "InternalError", `Internal error occurred: etcd event received with PrevKv=nil (key="/a", modRevision=5, type=PUT)`, Expired},
		{"from 1.33: a watch at the deletion of a corrupt object", event, 500, "StorageReadError", "saw a DELETED event, but object data is corrupt", Expired},
		{"from 1.33: a list with a corrupt object", answer, 500, "StorageReadError", "failed to read one or more pods from the storage", ServerError},

		{"all: a cache that is behind; from 1.34, an exact list too", both, 504, "Timeout", tooLarge, Behind},
		{"to 1.33: an exact list at a future version", answer, 500, "", future, Behind},
		{"all: the same, from etcd's watcher", event, 500, "InternalError", "Internal error occurred: " + future, Behind},
		{"from 1.37: a consistent list from a cache that is behind", answer, 429, "TooManyRequests", tooLarge, Behind},

		{"1.24: a cache that is not ready", event, 500, "InternalError", "watch cache isn't correctly initialized", ServerError},
		{"1.24: a cache that has stopped", answer, 503, "ServiceUnavailable", "apiserver cacher is stopped", ServerError},
		{"from 1.31: a cache that is not ready", answer, 429, "TooManyRequests", initializing, Throttled},
		{"from 1.33: the same, with the cache's error", answer, 429, "TooManyRequests", initializing + ": failed to list *core.Pod: " + tooLarge, Throttled},
		{"from 1.33: the same, with etcd's error", answer, 429, "TooManyRequests", initializing + ": failed to list *core.Pod: " + future, Throttled},

		{"1.24: a streaming list", answer, 422, "Invalid", badOptions + "resourceVersionMatch: Forbidden: resourceVersionMatch is forbidden for watch", Invalid},
		{"1.31, 1.33: a streaming list", answer, 422, "Invalid", badOptions + "sendInitialEvents: Forbidden: sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled", Invalid},
		{"from 1.31: a streaming list on an old etcd", event, 500, "InternalError", "a watch stream was requested by the client but the required storage feature RequestWatchProgress is disabled", ServerError},

		{"all: a slow request", answer, 504, "Timeout", "Timeout: request did not complete within the allotted timeout", ServerError},
		{"all: etcd is away", answer, 500, "ServerTimeout", "The list operation against pods could not be completed at this time, please try again.", ServerError},
		{"all: a shutdown", answer, 503, "ServiceUnavailable", "apiserver is shutting down", ServerError},
		{"all: a bad token", answer, 400, "BadRequest", "invalid continue token: continue key is not valid", Invalid},
		{"all: no watches", answer, 405, "MethodNotAllowed", `watch is not supported on resources of kind "componentstatuses"`, Unsupported},
	} {
		status := &metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
			Status:   metav1.StatusFailure, Code: tc.code, Reason: tc.reason, Message: tc.message,
		}
		if tc.form&event != 0 {
			testkit.Equal(t, StatusError(status).Cause, tc.want, tc.what)
		}
		if tc.form&answer != 0 {
			body, err := json.Marshal(status)
			testkit.Must(t, err)
			testkit.Equal(t, answered(int(tc.code), string(body)).Cause, tc.want, tc.what)
		}
	}
}

func TestFlowControlRefusesInPlainText(t *testing.T) {
	e := answered(http.StatusTooManyRequests, "Too many requests, please try again later.\n")
	testkit.Equal(t, e.Cause, Throttled, "cause")
	testkit.Equal(t, e.RetryAfter, time.Second, "Retry-After")
}

func answered(code int, body string) *Error {
	return responseError(&http.Response{StatusCode: code, Header: http.Header{"Retry-After": {"1"}}, Body: io.NopCloser(strings.NewReader(body))})
}
