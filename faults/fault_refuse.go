package faults

import "time"

// Refuse resets the open connections and refuses new ones, as when the API
// server is down. It fires once for each refused dial. No rule can select dials,
// because a dial does not say what it is for.
//
// A client that uses [Proxy.Config] gets ECONNREFUSED. One that uses the
// kubeconfig is reset before the TLS handshake: a closed port could neither
// count attempts nor be kept from other processes.
func Refuse() Fault { return Fault{name: "refuse", refuses: true} }

// refuses reports whether a dial is refused, and if so records it.
func (p *Proxy) refuses() bool {
	injections, _ := p.active()
	for _, in := range injections {
		if in.fault.refuses && in.tryFire() {
			r := Request{Verb: VerbDial, Faults: []string{in.fault.name}, FaultAt: time.Now()}
			p.requestLog.begin(&r)
			p.requestLog.end(r, ByFault)
			return true
		}
	}
	return false
}
