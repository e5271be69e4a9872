package rule

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// A Destination says where a rule's events go: [Printer], [Command], [Webhook] or
// [NATS]. To add one, write its [sink.Sink] in package sink, its Destination in
// this file, and its flags in internal/cli/delivery.go.
type Destination interface {
	// newSink does no I/O. It is called again for each term.
	newSink(*worker) delivery

	// check tells a standby whether the sink would work, and delivers nothing.
	check(context.Context) error

	// identify adds what makes this a different receiver. See [Spec.Identity].
	identify(add addTrait)
}

// A delivery is a sink, and what a worker must know about it.
type delivery struct {
	sink       sink.Sink
	timeout    time.Duration // of one attempt
	flushEvery time.Duration
	concurrent bool   // the sink is safe for concurrent use, and no [sink.Flusher]
	borrows    bool   // the sink reads an event's bodies only while it gets them, and a failure ends the run
	remote     string // the flag of a sink that sends events off this machine
	close      func() // may be nil
}

// body is for a sink that sends events off this machine.
func (r *rule) body() sink.Body {
	if r.Body == nil {
		return nil
	}
	return func(buffer []byte, e *output.Event) ([]byte, error) {
		body, err := r.Body.Append(buffer, e)
		if err != nil {
			r.monitor.failures.add()
			return nil, fmt.Errorf("--body failed: %w", err)
		}
		return body, nil
	}
}

// Command runs a shell command for each event or, if Batch is set, for the events
// of that much time.
type Command struct {
	Command        string
	Timeout, Batch time.Duration
	Stdout, Stderr *os.File
}

func (c Command) newSink(*worker) delivery {
	exec := &sink.Exec{Command: c.Command, Timeout: c.Timeout, Stdout: c.Stdout, Stderr: c.Stderr}
	if c.Batch > 0 {
		return delivery{sink: &sink.Batch{Exec: exec}, timeout: c.Timeout, flushEvery: c.Batch}
	}
	return delivery{sink: exec, timeout: c.Timeout, concurrent: true}
}

func (Command) check(context.Context) error { return nil }
func (Command) identify(addTrait)           {}

// Webhook posts each event to a URL.
type Webhook struct{ sink.WebhookOptions }

func (h Webhook) newSink(w *worker) delivery {
	if last := w.latest.Load(); last != nil {
		return last.delivery // A Retry-After lasts beyond a term.
	}
	s := sink.NewWebhook(h.WebhookOptions)
	s.Job, s.Body = w.Identity(), w.body()
	return delivery{sink: s, timeout: h.Timeout, concurrent: true, remote: "webhook", close: s.Close}
}

func (h Webhook) check(ctx context.Context) error {
	return sink.NewWebhook(h.WebhookOptions).Check(ctx)
}

// credentialName matches the headers and the query parameters that seem to be for
// logging in, and so may be rotated.
var credentialName = regexp.MustCompile(`(?i)auth($|[^o]|oriz)|token|secret|passw|cookie|credential|signature|(api|access).?key|^(key|sig)$`)

func (h Webhook) identify(add addTrait) {
	add("webhook", strings.ToLower(h.URL.Host)+"/"+strings.TrimPrefix(h.URL.Path, "/"))
	for kind, settings := range map[string]map[string][]string{"query": h.URL.Query(), "header": h.Header} {
		for name, values := range settings {
			if !credentialName.MatchString(name) {
				add(kind, name+"="+strings.Join(values, ","))
			}
		}
	}
}

// NATSServers says how to reach NATS. Options are for credentials and TLS.
type NATSServers struct {
	Address nats.Address
	Options []natsgo.Option
}

func (s NATSServers) newConn() *nats.Conn { return nats.NewConn(s.Address, s.Options...) }

// NATS publishes each event to a JetStream stream, on a subject under Prefix.
type NATS struct {
	NATSServers
	Stream, Prefix string
}

func (n NATS) newSink(w *worker) delivery {
	s := nats.NewSink(n.newConn(), n.Stream, n.Prefix)
	if w.term != nil {
		s.Fence(w.term.Check)
	}
	s.Job, s.Body, s.Logger, s.Omitted = w.Identity(), w.body(), w.Log, func(e *output.Event, size int) {
		w.monitor.counters(e.Resource.GroupResource()).omittedBodies.add()
		w.logFor(e).Warn("event published without its body", "bytes", size)
	}
	// What it has not flushed was not acknowledged, so Close cannot lose an event.
	return delivery{sink: s, timeout: nats.Timeout, remote: "nats", close: w.atEndOfTerm(func() { _ = s.Close() })}
}

// check makes a new connection, since only that shows that the login still works.
func (n NATS) check(ctx context.Context) error {
	s := nats.NewSink(n.newConn(), n.Stream, n.Prefix)
	defer s.Close()
	return s.Check(ctx)
}

// identify leaves out the addresses, since each stream drops its own repeats.
func (n NATS) identify(add addTrait) { add("nats", n.Stream+" "+n.Prefix) }
