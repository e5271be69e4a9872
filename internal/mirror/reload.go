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
	SkipFirst bool // not for the first files in a folder
}

// Shell returns a [Reload.Do] that runs sh -c.
func Shell(output *os.File, timeout time.Duration, args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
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
	_, err := r.send(ctx, 0)
	return err
}

// send returns up to limit bytes of the answer.
func (r Request) send(ctx context.Context, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, strings.NewReader(r.JSON))
	if err == nil && r.Authorize != nil {
		err = r.Authorize(request)
	}
	if err != nil {
		return nil, sink.WithoutQuotes(err)
	}
	if request.Close = true; r.JSON != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := r.Client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", request.URL.Host, sink.WithoutQuotes(errors.Unwrap(err)))
	}
	defer response.Body.Close()
	if code := response.StatusCode; code/100 != 2 {
		return nil, fmt.Errorf("%s answered %d %s", request.URL.Host, code, http.StatusText(code))
	}
	return io.ReadAll(io.LimitReader(response.Body, limit))
}

// reloadLoop starts once the first files are in place.
func (m *Mirror) reloadLoop(ctx context.Context) error {
	for {
		if err := m.reload(ctx); err != nil || m.ExitOnSync {
			return cmp.Or(err, ErrDone)
		}
		var ended <-chan time.Time
		for batching, limit := true, (time.Time{}); batching; {
			select {
			case <-m.changes:
				limit = cmp.Or(limit, time.Now().Add(batchLimit))
				ended = time.After(min(batchQuiet, time.Until(limit)))
			case <-ended:
				batching = false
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
		covered = changes
		if err != nil {
			m.counts.failedReloads++
		} else {
			m.counts.reloads++
			m.record.reload, m.record.first, m.record.outdated = m.counts.changes != covered, false, true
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
func doAll(ctx context.Context, reloads []Reload, first bool) (left []Reload, _ error) {
	for i, r := range reloads {
		if first && r.SkipFirst {
			continue
		}
		if err := r.Do(ctx); err != nil {
			return reloads[i:], err
		}
	}
	return nil, nil
}
