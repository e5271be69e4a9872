package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

const (
	// A batch ends when no file has changed for batchQuiet, or after batchLimit.
	batchQuiet, batchLimit = 500 * time.Millisecond, 10 * time.Second

	// exitTries bounds a reload under ExitOnSync: an init container's receiver starts only after it.
	exitTries = 6
)

// ErrReload says that the files are in place, but a reload has failed.
var ErrReload = errors.New("reload failed")

// Reload tells another program that files have changed.
type Reload struct {
	Do        func(context.Context) error
	Timeout   time.Duration
	SkipFirst bool // not for the first files in a folder
}

// Command returns a [Reload.Do] that runs a program.
func Command(output *os.File, name string, args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Stdout, cmd.Stderr = output, output
		sink.SetProcessGroup(cmd)
		return cmd.Run()
	}
}

// Request is a reload over HTTP.
type Request struct {
	Client      *http.Client
	Method      string
	URL         *url.URL
	JSON        string                                  // the body, if any
	Credentials func() (user, password string, _ error) // may be nil
}

// Do is a [Reload.Do].
func (r Request) Do(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL.String(), strings.NewReader(r.JSON))
	if err != nil {
		return sink.WithoutQuotes(err)
	}
	if r.JSON != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	if r.Credentials != nil {
		user, password, err := r.Credentials()
		if err != nil {
			return err
		}
		if user != "" && password != "" {
			request.SetBasicAuth(user, password)
		}
	}
	return send(r.Client, request, func(io.ReadCloser) error { return nil })
}

// send needs a 2xx. Its errors name only the host, since the rest of a URL may be a secret.
func send(client *http.Client, request *http.Request, read func(io.ReadCloser) error) error {
	request.Close = true // The next is far away.
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("%s: %w", request.URL.Host, sink.WithoutQuotes(failure.Err))
	}
	defer response.Body.Close()
	if code := response.StatusCode; code/100 != 2 {
		return fmt.Errorf("%s answered %d %s", request.URL.Host, code, http.StatusText(code))
	}
	return read(response.Body)
}

// reloadLoop starts once the first files are in place.
func (m *Mirror) reloadLoop(ctx context.Context) error {
	for first := m.record.first; ; first = false {
		err := m.reload(ctx, first)
		if m.ExitOnSync || err != nil {
			return cmp.Or(err, errDone)
		}
		select {
		case <-m.changes:
		case <-ctx.Done():
		}
		for limit, busy := time.Now().Add(batchLimit), true; busy && time.Now().Before(limit); {
			select {
			case <-m.changes:
			case <-time.After(batchQuiet):
				busy = false
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// reload makes the reloads if they are owed. One that has succeeded is repeated only after a change.
func (m *Mirror) reload(ctx context.Context, first bool) error {
	var failures outage.Tracker
	var covered uint64 // changes
	for tries, next := 1, 0; ; tries++ {
		m.mu.Lock()
		owed, changes := m.record.reload, m.counts.changes
		m.mu.Unlock()
		if !owed {
			return nil
		}
		if tries > 1 && changes != covered {
			next, first = 0, false
		}
		var err error
		for covered = changes; err == nil && next < len(m.Reloads); {
			if r := m.Reloads[next]; !first || !r.SkipFirst {
				attempt, cancel := context.WithTimeout(ctx, r.Timeout)
				err = r.Do(attempt)
				cancel()
			}
			if err == nil {
				next++
			}
		}
		m.reloaded(covered, err)
		switch {
		case err == nil:
			m.Log.Info("reloaded", "attempt", tries)
			return nil
		case ctx.Err() != nil:
		case m.ExitOnSync && tries == exitTries:
			return fmt.Errorf("%w: %w", ErrReload, err)
		case failures.Fail("", err):
			m.Log.Warn("reload failed; retrying", "error", err)
		}
		if err := backoff.Sleep(ctx, backoff.Delay(tries, maxBackoff)); err != nil {
			return err
		}
	}
}

func (m *Mirror) reloaded(covered uint64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.counts.failedReloads++
	} else if m.counts.reloads++; covered == m.counts.changes {
		m.record.reload, m.record.info = false, nil
		signal(m.repairs) // for the record
	}
}
