// Package faults is a proxy that breaks the path between a Kubernetes client
// and its API server on request, so that a test can see what the client does.
//
//	proxy, err := faults.Start(cfg, faults.Options{})
//	defer proxy.Close()
//	go runController(proxy.Config())
//
//	stall := proxy.Inject(faults.Stall(), faults.Watches(), faults.Resource("pods"), faults.Once())
//	err = stall.Wait(ctx) // a test cannot pass by missing its fault
//
// # Faults
//
// These answer in the server's place, so they hit new requests only. Add
// [Interrupt] to make a client with an open watch ask again.
//
//   - [Status], [NotFound], [Throttle], [EmptyBody], [NoHeaders]
//   - [ExpiredContinue], [VersionTooLarge], [NoStreamingLists]
//   - [StaleDiscovery], [FailingDiscovery], [HangingDiscovery], [LateCRD]
//
// These too hit new requests only, and change what the server is asked or answers.
//
//   - [ShortTimeout], [EmptyPage], [EmptyContinue]
//
// These hit watches that are already open too, in JSON and protobuf alike.
//
//   - Connections: [Refuse], [Reset], [DeadConnection], [FrozenBackend]
//   - Ends: [CleanClose], [CloseWithinVersion], [ResetStream], [Cut], [Truncate]
//   - Errors: [ErrorEvent], [ExpiredEvent], [ExpiredStatus]
//   - Silence: [Stall], [StallAfter], [Mute], [DropEvents], [NoInitialEventsEnd]
//   - Content: [Garbage], [PartialEvent], [RepeatEvents], [SpuriousChanges], [BareBookmark], [WrongType]
//   - Delivery: [SplitChunks], [Pause], [Buffer], [Latency]
//
// Several may be injected at once. They apply to a request in the order of their
// injection, until one of them ends it.
//
// # WebSockets
//
// A watch over a WebSocket is hit like any other. A clean end is a close frame, an
// abort is a closed connection without one, and a cut falls inside a message. [EmptyBody]
// accepts the WebSocket and closes it. Pings are answered, except on a dead connection
// and while a part of a message is missing. One in CBOR is passed on unread: see [Request.Opaque].
//
// # Targets and limits
//
// A fault hits every request that it can, writes included, until it is lifted.
// A [Rule] narrows that. Lifting a fault affects only later requests, and repairs
// nothing: a stalled watch stays stalled and a dead connection stays dead, until
// the client notices. Only the faults of delivery release a response that they hold.
//
// # Simulated time
//
// With [Options.InMemory], and an upstream given as rest.Config.Transport, the
// proxy opens no socket and runs inside a testing/synctest bubble. The client
// still speaks real TLS and HTTP/1.1 or HTTP/2, pings included.
package faults
