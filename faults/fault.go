package faults

import "fmt"

// A Fault is one way for a request to go wrong. It is only a description, and
// may be injected any number of times, into any proxy. The functions that make
// one panic on an argument that has no meaning, such as a negative size.
type Fault struct {
	name string

	// hits says which requests the fault makes sense for; nil means all.
	hits func(Request) bool
	// onRequest runs before a request is forwarded.
	onRequest hook
	// onResponse runs once for each successful response, as its headers have
	// been sent or as the fault is injected, whichever is later.
	onResponse hook
	// onVersion is called with each version that shows how far the server has come,
	// before the client gets it, and whatever the fault's rules are.
	onVersion func(x *exchange, in *Injection, version string)
	// refuses marks the one fault that acts before there is a request.
	refuses bool
	// instance makes a copy with state of its own, for a fault that has state.
	instance func() Fault
}

// String returns the fault's name, as in [Request.Faults]: that of its function
// in kebab case, such as "dead-connection", and for [Status] and [ErrorEvent] the code: "status-503".
func (f Fault) String() string { return f.name }

// A hook applies a fault to an exchange. It calls [exchange.fire] at the moment
// when it acts, and returns an error if that ends the exchange.
type hook func(x *exchange, in *Injection) error

// fireThen makes a hook that fires at once, and then calls act.
func fireThen(act hook) hook {
	return func(x *exchange, in *Injection) error {
		if !x.fire(in) {
			return nil
		}
		return act(x, in)
	}
}

func isWatch(r Request) bool       { return r.Verb == VerbWatch }
func isList(r Request) bool        { return r.Verb == VerbList }
func isListOrWatch(r Request) bool { return isList(r) || isWatch(r) }
func isDiscovery(r Request) bool   { return r.Verb == VerbDiscovery }

// atLeast panics on a mistake in the test itself.
func atLeast[N ~int | ~int64](least, n N, function string) {
	if n < least {
		panic(fmt.Sprintf("faults.%s(%v): the argument must be at least %v", function, n, least))
	}
}
