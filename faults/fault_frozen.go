package faults

// FrozenBackend answers no request on a connection, open or new, while the
// connection itself still answers HTTP/2 pings: one backend behind a load
// balancer has frozen. A client must dial again; new connections work.
// It chooses and counts connections as [DeadConnection] does.
func FrozenBackend() Fault { return silenceConnection("frozen-backend", func(*conn) {}) }
