// Package steadywatchtest is a fake API server for unit tests of handlers. A real
// Watcher runs against it, so the handler gets the events that a cluster would cause.
//
// Make a [Server], and give its Config to [steadywatch.New]. [Start] the Watcher, and
// change objects with [Server.Put] and [Server.Delete]. When [Server.Wait] returns, the
// handler has acknowledged the changes, and the test can look at what it did.
// [Server.Gap] causes Inferred events. The package's tests are examples.
//
// The server opens no socket, so it works inside a testing/synctest bubble if it is
// made there. Retries then take no real time. To break the path, put package faults in
// front of it, with the option InMemory.
//
// # Limits
//
// The server answers discovery, get, list and watch, and refuses a client's writes.
// It stores what it is given, status included. It sets no defaults and no generation,
// and has no admission, finalizers or garbage collection. It serves each resource at
// one version, and core Events are not also those of events.k8s.io.
package steadywatchtest
