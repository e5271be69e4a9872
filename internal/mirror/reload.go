package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

const (
	batchQuiet, batchLimit = 500 * time.Millisecond, 10 * time.Second // A batch ends after such a pause, or at that age.
	exitTries              = 6                                        // An init container's receiver starts only after it.
)

// ErrReload is what Run wraps under ExitOnSync, if the files are in place but a reload keeps failing.
var ErrReload = errors.New("reload failed")

// Reload tells another program that files have changed.
type Reload struct {
	Do        func(context.Context) error
	Timeout   time.Duration
	SkipFirst bool // not for the first files in a folder
}

// Shell returns a [Reload.Do] that runs sh -c.
func Shell(output *os.File, args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, "sh", append([]string{"-c"}, args...)...)
		cmd.Stdout, cmd.Stderr = output, output
		sink.SetProcessGroup(cmd)
		return cmd.Run()
	}
}

// Request is one that needs a 2xx. Its errors name only the host, since the rest of a URL may be a secret.
type Request struct {
	Client            *http.Client
	Method, URL, JSON string
	Authorize         func(*http.Request) error // may be nil
}

// Do is a [Reload.Do].
func (r Request) Do(ctx context.Context) error {
	return r.send(ctx, func(io.ReadCloser) error { return nil })
}

func (r Request) send(ctx context.Context, read func(io.ReadCloser) error) error {
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, strings.NewReader(r.JSON))
	if err == nil && r.Authorize != nil {
		err = r.Authorize(request)
	}
	if err != nil {
		return sink.WithoutQuotes(err)
	}
	if request.Close = true; r.JSON != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := r.Client.Do(request)
	if err != nil {
		return fmt.Errorf("%s: %w", request.URL.Host, sink.WithoutQuotes(errors.Unwrap(err)))
	}
	defer response.Body.Close()
	if code := response.StatusCode; code/100 != 2 {
		return fmt.Errorf("%s answered %d %s", request.URL.Host, code, http.StatusText(code))
	}
	return read(response.Body)
}

// reloadLoop starts once the first files are in place.
func (m *Mirror) reloadLoop(ctx context.Context) error {
	for {
		if err := m.reload(ctx); err != nil || m.ExitOnSync {
			return cmp.Or(err, ErrDone)
		}
		var quiet, limit <-chan time.Time
		for ended := false; !ended; {
			select {
			case <-m.changes:
				quiet, limit = time.After(batchQuiet), cmp.Or(limit, time.After(batchLimit))
			case <-quiet:
				ended = true
			case <-limit:
				ended = true
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// reload makes the reloads if they are owed. One that has succeeded is repeated only after a change.
func (m *Mirror) reload(ctx context.Context) error {
	var failures outage.Tracker
	for tries, left, covered := 1, m.Reloads, 0; ; tries++ {
		m.mu.Lock()
		owed, first, changes := m.record.reload, m.record.first, m.counts.changes
		m.mu.Unlock()
		if !owed {
			return nil
		}
		if changes != covered {
			left = m.Reloads
		}
		var err error
		left, err = doAll(ctx, left, first)
		m.mu.Lock()
		if covered = changes; err != nil {
			m.counts.failedReloads++
		} else {
			m.counts.reloads++
			m.record = record{path: m.record.path, reload: m.counts.changes != covered}
		}
		m.mu.Unlock()
		switch {
		case err == nil:
			m.saveRecord()
			return nil
		case m.ExitOnSync && tries == exitTries:
			return fmt.Errorf("%w: %w", ErrReload, err)
		case ctx.Err() == nil && failures.Fail("", err):
			m.Log.Warn("reload failed; retrying", "error", err)
		}
		if err := backoff.Sleep(ctx, backoff.Delay(tries, maxBackoff)); err != nil {
			return err
		}
	}
}

// doAll returns the reloads from the one that has failed.
func doAll(ctx context.Context, reloads []Reload, first bool) (left []Reload, err error) {
	for i, r := range reloads {
		if !first || !r.SkipFirst {
			attempt, cancel := context.WithTimeout(ctx, r.Timeout)
			err = r.Do(attempt)
			if cancel(); err != nil {
				return reloads[i:], err
			}
		}
	}
	return nil, nil
}
