package faults

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// An Injection is an active fault in a proxy. It is safe for concurrent use.
type Injection struct {
	proxy *Proxy
	fault Fault
	rules rules

	// The newest request and connection at the time of the injection.
	lastRequest, lastConn int

	first  chan struct{} // closed when it first fires
	done   chan struct{} // closed when it can fire no more
	lifted chan struct{} // closed by Lift, but not by the last firing

	// The proxy's mutex guards these.
	fired int
	timer *time.Timer
}

// Inject activates a fault. Nothing that the server sends after Inject has
// returned gets past it.
func (p *Proxy) Inject(fault Fault, rules ...Rule) *Injection {
	if fault.instance != nil {
		fault = fault.instance()
	}
	if fault.name == "" {
		panic("faults: Inject of the zero Fault")
	}
	in := &Injection{
		proxy: p, fault: fault,
		first: make(chan struct{}), done: make(chan struct{}), lifted: make(chan struct{}),
	}
	for _, rule := range rules {
		rule(&in.rules)
	}
	p.mu.Lock()
	in.lastRequest, in.lastConn = p.requestLog.newest(), p.lastConn
	p.injections = append(slices.Clip(p.injections), in)
	if in.rules.duration > 0 {
		in.timer = time.AfterFunc(in.rules.duration, in.Lift)
	}
	p.changed.notify()
	p.mu.Unlock()
	if channel.IsClosed(p.closed) {
		in.Lift()
	}
	if fault.refuses {
		for _, c := range p.openConns() {
			c.reset(in)
		}
	}
	return in
}

// Wait returns nil once the fault has fired. It fails if ctx ends, the fault is
// lifted or the proxy is closed before that.
func (in *Injection) Wait(ctx context.Context) error {
	select {
	case <-in.first:
	case <-in.done:
	case <-ctx.Done():
	}
	switch {
	case channel.IsClosed(in.first):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("fault %s never fired: %w", in.fault, context.Cause(ctx))
	case channel.IsClosed(in.proxy.closed):
		return fmt.Errorf("fault %s never fired: %w", in.fault, ErrClosed)
	}
	return fmt.Errorf("fault %s was lifted before it fired", in.fault)
}

// Fired returns how many times the fault has fired.
func (in *Injection) Fired() int {
	in.proxy.mu.Lock()
	defer in.proxy.mu.Unlock()
	return in.fired
}

// Done returns a channel that is closed when the fault can fire no more: it was
// lifted, or has reached its limit.
func (in *Injection) Done() <-chan struct{} { return in.done }

// Lift stops the fault from firing again. It may be called more than once.
func (in *Injection) Lift() {
	in.proxy.mu.Lock()
	defer in.proxy.mu.Unlock()
	if channel.IsClosed(in.lifted) {
		return
	}
	close(in.lifted)
	if in.timer != nil {
		in.timer.Stop()
	}
	in.deactivate()
	in.proxy.changed.notify()
}

// tryFire takes one of the firings that the limit allows.
func (in *Injection) tryFire() bool {
	in.proxy.mu.Lock()
	defer in.proxy.mu.Unlock()
	if channel.IsClosed(in.done) {
		return false
	}
	in.fired++
	if in.fired == 1 {
		close(in.first)
	}
	if in.fired == in.rules.times {
		in.deactivate()
	}
	return true
}

// deactivate needs the proxy's mutex.
func (in *Injection) deactivate() {
	if !channel.IsClosed(in.done) {
		close(in.done)
		in.proxy.injections = slices.DeleteFunc(slices.Clone(in.proxy.injections), func(other *Injection) bool { return other == in })
	}
}

// startedAfter reports whether the injection came after the start of the exchange.
func (in *Injection) startedAfter(x *exchange) bool { return x.record.ID <= in.lastRequest }

// active returns the active faults, and a channel that is closed when one is injected or lifted.
func (p *Proxy) active() ([]*Injection, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.injections, p.changed.wait()
}
