package faults

// DeadConnection stops the bytes in both directions with no FIN or RST, as when
// a NAT forgets a connection or a laptop sleeps. HTTP/2 pings go unanswered,
// though the kernel still answers TCP keep-alives.
//
// It fires once for each connection that was open at the injection, as soon as
// that carries a request that its rules select. New connections work.
func DeadConnection() Fault {
	return silenceConnection("dead-connection", func(c *conn) { c.dead.Store(true) })
}

func silenceConnection(name string, apply func(*conn)) Fault {
	silence := func(x *exchange, in *Injection) error {
		if x.conn.number > in.lastConn {
			return nil
		}
		if x.conn.silence(in) {
			apply(x.conn)
		}
		return x.holdIfSilenced()
	}
	return Fault{name: name, onRequest: silence, onResponse: silence}
}

// silence fires once for a connection, however many of its requests are hit together.
func (c *conn) silence(in *Injection) bool {
	c.silencing.Lock()
	defer c.silencing.Unlock()
	if c.silencedBy.Load() != nil || !in.tryFire() {
		return false
	}
	c.silencedBy.Store(in)
	return true
}
