package faults

import (
	"net/url"
	"strconv"
	"time"
)

// ShortTimeout has the server itself end each new watch after at most d, in whole
// seconds, as it otherwise does after half an hour or more.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/handlers/get.go#L259
func ShortTimeout(d time.Duration) Fault {
	atLeast(time.Second, d, "ShortTimeout")
	seconds := int(d / time.Second)
	return Fault{name: "short-timeout", hits: isWatch, onRequest: fireThen(func(x *exchange, _ *Injection) error {
		x.editQuery(func(query url.Values) {
			if asked, _ := strconv.Atoi(query.Get("timeoutSeconds")); asked <= 0 || asked > seconds {
				query.Set("timeoutSeconds", strconv.Itoa(seconds))
			}
		})
		return nil
	})}
}
