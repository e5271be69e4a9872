package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

var errPluginHangs = errors.New("the credential plugin has not answered")

// maxRuns limits the runs of a plugin that have not ended. None is ever stopped.
const maxRuns = 3

// An issuer gives a plugin's credentials. It runs the plugin if it has none, or if they have
// expired or are the refused ones.
type issuer interface {
	ask(refused *issued) (*issued, error)
}

// issued is what a plugin gave.
type issued struct {
	header           http.Header
	certificate, key string
}

func (i *issued) equal(other *issued) bool { return reflect.DeepEqual(i, other) }

// plugin runs an exec plugin or an auth provider once for all requests, outside any of
// them, so that a result which comes late is still used.
//
// It begins with client-go's [provider], so that one login serves the whole process. After an
// exec plugin has failed, hung or been refused, a [command] takes over. From then on a
// failure's error ends with the last line of the plugin's standard error, unless it may prompt.
//
// A run hangs after four times the longest silence, or a minute if that is more. Another then
// begins beside it, except for oidc and a plugin that may prompt. After [maxRuns] such
// periods, it is a problem that fails /livez.
type plugin struct {
	login  *Login
	config *rest.Config

	mu     sync.Mutex
	issuer issuer
	done   chan struct{} // closed when the present run ends; nil between runs
	began  time.Time     // of the newest run
	runs   int           // those that have not ended
	missed bool          // a request has stopped waiting for the present run

	issued    *issued
	err       error     // of the last run
	failures  int       // in a row
	notBefore time.Time // until then, issued or err is the answer

	stale     bool // the server has refused issued
	refusals  int  // of results, with no long pause between them
	refusedAt time.Time
}

func newPlugin(login *Login, config *rest.Config, data tlsData) (*plugin, error) {
	p := &plugin{login: login, config: new(*config)}
	data.applyTo(&p.config.TLSClientConfig)
	var err error
	// client-go would go on with the old tokens of an auth provider.
	p.issuer, err = newProvider(p.config, config.AuthProvider != nil && !reflect.DeepEqual(config.AuthProvider, login.first.AuthProvider))
	return p, err
}

// serves reports whether config names the same plugin. The oidc provider writes each new
// token to the kubeconfig, which is no change.
func (p *plugin) serves(config *rest.Config) bool {
	if reflect.DeepEqual(config.ExecProvider, p.config.ExecProvider) && reflect.DeepEqual(config.AuthProvider, p.config.AuthProvider) {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return config.AuthProvider != nil && p.issued != nil && p.issued.header.Get("Authorization") == "Bearer "+config.AuthProvider.Config["id-token"]
}

// useCommand changes to a [command], and reports whether that is possible. It needs p.mu.
func (p *plugin) useCommand() bool {
	if _, ok := p.issuer.(*command); !ok {
		if p.config.ExecProvider == nil || p.login.shared.Load() {
			return false
		}
		p.issuer = &command{config: p.config}
	}
	return true
}

// get returns the plugin's credentials, or nothing if changed is closed first. Its error is
// an [*Error], or ctx's cause.
func (p *plugin) get(ctx context.Context, changed <-chan struct{}) (*issued, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for done := p.start(); done != nil && !channel.IsClosed(done); {
		p.mu.Unlock()
		select {
		case <-done:
		case <-changed:
		case <-ctx.Done():
		case <-time.After(p.login.maxSilence):
		}
		p.mu.Lock()
		switch cause := context.Cause(ctx); {
		case channel.IsClosed(done):
		case channel.IsClosed(changed):
			return nil, nil
		case CauseOf(cause) == Stalled:
			p.missed = true
			return nil, &Error{Cause: Stalled, Err: fmt.Errorf("%w, as %w", cause, errPluginHangs), Unsent: true}
		case errors.Is(cause, context.DeadlineExceeded):
			return nil, fmt.Errorf("%w, as %w", cause, errPluginHangs)
		case cause != nil:
			return nil, cause
		default:
			p.start()
		}
	}
	if p.err != nil {
		return nil, Errorf(Unreachable, "the credential plugin has failed: %w", p.err)
	}
	return p.issued, nil
}

// retry starts the run that failed requests are waiting for, if one is due.
func (p *plugin) retry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done != nil || p.err != nil || p.stale && p.refusals == 1 {
		p.start()
	}
}

// start begins a run if one is due, and returns p.done. It needs p.mu.
func (p *plugin) start() <-chan struct{} {
	switch {
	case p.done == nil && time.Now().Before(p.notBefore):
		return nil
	case p.done == nil:
		p.done = make(chan struct{})
	case time.Since(p.began) >= p.login.hangsAfter && p.runs < maxRuns && p.useCommand() && !mayPrompt(p.config.ExecProvider):
		// The present run hangs, and another begins beside it.
	default:
		return p.done
	}
	var refused *issued
	if p.stale {
		refused = p.issued
		p.useCommand() // If this run failed, client-go would only log that, and perhaps the output too.
	}
	p.began = time.Now()
	p.runs++
	go p.run(p.issuer, refused, p.done)
	return p.done
}

func (p *plugin) run(from issuer, refused *issued, done chan struct{}) {
	began := time.Now()
	got, err := from.ask(refused)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runs--
	if done != p.done && (err != nil || p.err == nil) {
		return // Another run has answered first, and this one is no better.
	}
	if err != nil {
		p.err = err
		p.failures++
		p.notBefore = time.Now().Add(p.delay(p.failures))
		p.useCommand()
	} else {
		p.accept(got, refused != nil, time.Since(began))
		p.issuer = from // It has the result, and any other may hang.
	}
	if p.done != nil {
		close(p.done)
		p.done = nil
	}
}

// accept needs p.mu.
func (p *plugin) accept(got *issued, afterRefusal bool, took time.Duration) {
	differs := !got.equal(p.issued)
	if p.err != nil || p.missed || differs && p.stale && p.refusals == 1 {
		p.login.announce(func(*loginState) {})
	}
	if differs || afterRefusal {
		p.issued, p.stale = got, false
	}
	p.err, p.failures, p.missed = nil, 0, false
	if !p.stale {
		// A plugin whose results have already expired must not run all the time.
		p.notBefore = time.Now().Add(min(10*took, time.Second))
	}
}

// refused records a 401 for what the plugin gave. The first one makes it run again at once.
func (p *plugin) refused(what *issued) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if what != p.issued || p.stale {
		return
	}
	if time.Since(p.refusedAt) > 2*p.login.hangsAfter {
		p.refusals = 0
	}
	p.refusals++
	p.stale, p.refusedAt, p.notBefore = true, time.Now(), time.Time{}
	if p.refusals > 1 {
		p.notBefore = time.Now().Add(p.delay(p.refusals - 1))
	}
}

// delay begins at about a second, and grows to the longest silence.
func (p *plugin) delay(n int) time.Duration { return backoff.Delay(n+4, p.login.maxSilence) }

// problem reports a plugin that hangs and will not be run again.
func (p *plugin) problem() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done != nil || p.login.shared.Load() { // Another client's run may hang, unseen.
		p.start()
	}
	limit := maxRuns * p.login.hangsAfter
	if p.runs == maxRuns {
		limit = p.login.hangsAfter
	}
	if p.done == nil || time.Since(p.began) < limit {
		return nil
	}
	return fmt.Errorf("%w for %v, and only a restart can run it again", errPluginHangs, time.Since(p.began).Round(time.Second))
}
