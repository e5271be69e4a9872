package faults

// Stall sends nothing more of a response that has its headers, not even its
// end, while the connection stays healthy: a gateway has lost its backend and
// has not noticed.
func Stall() Fault { return Fault{name: "stall", onResponse: fireThen(hang)} }

// StallAfter is [Stall] part of the way through a list or an event, at the
// place where [Cut] would cut.
func StallAfter(n int) Fault {
	atLeast(0, n, "StallAfter")
	return breakAfter("stall-after", n, (*exchange).hang)
}

func hang(x *exchange, _ *Injection) error { return x.hang() }
