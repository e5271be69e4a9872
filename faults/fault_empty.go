package faults

import (
	"net/http"
	"strings"
)

// EmptyBody answers 200 and nothing else, as a gateway with no backend may, and
// as the server does to a watch in a representation that it cannot write.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/handlers/watch.go#L271
func EmptyBody() Fault {
	return Fault{name: "empty-body", onRequest: fireThen(func(x *exchange, _ *Injection) error {
		return x.answer(http.StatusOK, http.Header{"Content-Type": {x.acceptedType()}}, nil)
	})}
}

// acceptedType is the Content-Type that the server would have chosen for a built-in resource.
func (x *exchange) acceptedType() string {
	const protobuf = "application/vnd.kubernetes.protobuf"
	switch {
	case !strings.HasPrefix(x.client.Header.Get("Accept"), protobuf):
		return "application/json"
	case isWatch(x.record):
		return protobuf + ";stream=watch"
	}
	return protobuf
}
