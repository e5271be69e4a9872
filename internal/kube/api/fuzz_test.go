package api

import (
	"bytes"
	"io"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// FuzzRefusal covers what is made of a Status. Package wire fuzzes its decoding.
func FuzzRefusal(f *testing.F) {
	f.Add(uint16(429), "3", []byte(`{"kind":"Status","code":429,"message":"a\nb","details":{"retryAfterSeconds":5}}`))
	f.Add(uint16(504), "Fri, 01 Jan 2100 00:00:00 GMT", []byte(`{"kind":"Status","details":{"retryAfterSeconds":-1,"causes":[{"reason":"ResourceVersionTooLarge"}]}}`))
	f.Add(uint16(500), "", []byte(`{"kind":"Status","reason":"Expired"}`))
	f.Add(uint16(503), "99999999999999999999999", []byte(`<html>`))
	f.Fuzz(func(t *testing.T, code uint16, retryAfter string, body []byte) {
		e := responseError(&http.Response{StatusCode: int(code), Header: http.Header{"Retry-After": {retryAfter}}, Body: io.NopCloser(bytes.NewReader(body))})
		if text := e.Error(); len(text) > 2*maxMessage || !utf8.ValidString(text) || strings.ContainsAny(text, "\r\n") {
			t.Fatalf("not one short line: %q", text)
		}

		var asked int64
		if seconds, ok := new(big.Int).SetString(retryAfter, 10); ok && strings.Trim(retryAfter, "0123456789") == "" {
			if asked = 1 << 30; seconds.BitLen() < 30 {
				asked = seconds.Int64()
			}
		}
		var status metav1.Status
		if len(body) <= maxRefusal && kjson.Unmarshal(body, &status) == nil && status.Kind == "Status" {
			theirs := &apierrors.StatusError{ErrStatus: status}
			if seconds, ok := apierrors.SuggestsClientDelay(theirs); ok {
				asked = max(asked, int64(seconds))
			}
			reason := apierrors.ReasonForError(theirs)
			expired := reason == metav1.StatusReasonExpired || reason == metav1.StatusReasonGone
			if expired && e.Cause != Expired || !expired && apierrors.HasStatusCause(theirs, metav1.CauseTypeResourceVersionTooLarge) && e.Cause != Behind || apierrors.ReasonForError(e) != reason {
				t.Fatalf("%+v was classed as %s", status, e.Cause)
			}
		}
		if least := min(time.Duration(asked)*time.Second, backoff.LongestRetryAfter); e.RetryAfter < least || e.RetryAfter > backoff.LongestRetryAfter {
			t.Fatalf("it waits %v, and was asked for %v", e.RetryAfter, least)
		}
	})
}
