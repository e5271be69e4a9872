package faults

import "net/http"

// NotFound answers 404 in plain text with no Status, as the server does for a
// group whose CRD it has not seen yet.
// See https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/customresource_handler.go#L258
func NotFound() Fault {
	return Fault{name: "not-found", onRequest: fireThen(func(x *exchange, _ *Injection) error { return x.answerNotFound() })}
}

func (x *exchange) answerNotFound() error {
	return x.answer(http.StatusNotFound, http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, []byte("404 page not found\n"))
}
