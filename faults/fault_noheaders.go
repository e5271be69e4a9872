package faults

// NoHeaders accepts a request and never answers it, as when it is queued in
// front of a server that is stuck. No timeoutSeconds can end it.
func NoHeaders() Fault { return Fault{name: "no-headers", onRequest: fireThen(hang)} }
