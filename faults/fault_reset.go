package faults

// Reset ends a request's connection with a TCP RST, as when a load balancer
// restarts. On HTTP/2 the other requests on that connection fail with it.
func Reset() Fault {
	reset := fireThen(func(x *exchange, in *Injection) error {
		x.conn.reset(in)
		return errAborted
	})
	return Fault{name: "reset", onRequest: reset, onResponse: reset}
}

// ResetStream aborts a response after its headers, as a gateway does at its
// idle timeout: with RST_STREAM on HTTP/2, and by closing the connection on HTTP/1.1.
func ResetStream() Fault {
	return Fault{name: "reset-stream", onResponse: fireThen(func(*exchange, *Injection) error { return errAborted })}
}
