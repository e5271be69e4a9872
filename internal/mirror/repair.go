package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	checkEvery               = 3 * time.Second
	checksPerRead            = 100 // on average, for an edit that has kept a file's size and time
	maxBackoff, fetchTimeout = 30 * time.Second, 30 * time.Second
	maxDownload              = 16 << 20
)

// errDownload does not make the mirror unready, or a wrong URL in any object could.
var errDownload = errors.New("cannot download it")

// retry is the state of a pending path.
type retry struct {
	err   error
	tries int
	due   time.Time
}

func (m *Mirror) leavePending(path string, err error) {
	if m.pending[path] == nil {
		m.pending[path] = &retry{err: errWaiting}
		signal(m.repairs)
	}
	if !errors.Is(err, errWaiting) { // A failure stays in sight while the content is fetched again.
		if m.pending[path].err = err; m.outage.Fail("", errors.New(path)) {
			m.Log.Warn("cannot update a file; retrying", "path", path, "error", err)
		}
	}
}

// repairLoop calls inPlace whenever it has tried all files, once the lists are complete.
func (m *Mirror) repairLoop(ctx context.Context, inPlace func()) {
	for checks := time.Tick(checkEvery); ctx.Err() == nil; {
		all := false
		select {
		case <-ctx.Done():
		case <-m.repairs:
		case <-checks:
			all = true
		}
		m.mu.Lock()
		synced, paths := m.synced, slices.Collect(maps.Keys(m.pending))
		if all {
			paths = slices.Collect(maps.Keys(m.files))
		}
		if len(m.pending) == 0 {
			if lasted, logged := m.outage.End(); logged {
				m.Log.Info("all files are up to date again", "after", lasted)
			}
		}
		m.mu.Unlock()
		for _, path := range paths {
			if c := m.check(path); c != nil && ctx.Err() == nil {
				m.repair(ctx, path, c)
			}
		}
		if m.saveRecord(); synced && ctx.Err() == nil && (!m.ExitOnSync || m.unready() == nil) {
			inPlace()
		}
	}
}

// check finds a file that was lost or edited. It returns the claim whose content is due to be fetched, if any.
func (m *Mirror) check(path string) *claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	f, was := m.files[path], m.pending[path]
	if f == nil || f.unconfirmed || was != nil && time.Now().Before(was.due) {
		return nil
	}
	if rand.N(checksPerRead) == 0 {
		f.info = nil
	}
	if m.settle(path, nil); m.pending[path] == nil {
		return nil
	}
	if was == nil {
		m.Log.Info("file was lost or edited; putting it back", "path", path)
	}
	r := m.pending[path]
	r.tries, r.due = r.tries+1, time.Now().Add(backoff.Delay(r.tries+4, maxBackoff))
	return m.winner(path)
}

// repair uses only the content that the claims name. If the server has other content by now, an event is on its way.
func (m *Mirror) repair(ctx context.Context, path string, c *claim) {
	atHand, get := contents{}, m.fetch
	if c.url != "" {
		get = m.download
	}
	err := get(ctx, c, atHand)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.winner(path) != c || m.pending[path] == nil || ctx.Err() != nil:
		return
	case err != nil:
		m.leavePending(path, err)
		return
	case c.url != "":
		c.sum = slices.Collect(maps.Keys(atHand))[0]
	}
	for _, path := range m.objects[c.owner].paths {
		m.settle(path, atHand)
	}
}

// fetch lists one name, which needs no right that the watch has not.
func (m *Mirror) fetch(ctx context.Context, c *claim, into contents) error {
	conn, release, err := kube.Of(m.cluster).Connect()
	if err != nil {
		return err
	}
	defer release()
	var list struct{ Items []object }
	request := api.Selection{Fields: "metadata.name=" + c.owner.Name, Media: api.JSON}.List(0, "")
	request.Path = path.Join("/api/v1/namespaces", c.owner.Namespace, c.owner.Kind+"s")
	err = conn.Client.Get(ctx, request, fetchTimeout, func(r *api.Response) error { return json.NewDecoder(r.Body).Decode(&list) })
	for _, o := range list.Items {
		for _, content := range o.keys(c.owner.Kind) {
			into.add(content)
		}
	}
	return err
}

func (m *Mirror) checkURL(text string) error {
	u, err := sink.ParseURL(text)
	if err == nil && !slices.ContainsFunc(m.DownloadHosts, func(host string) bool { return strings.EqualFold(host, u.Host) }) {
		return fmt.Errorf("%.300q is not among the hosts for downloads, %q", u.Host, m.DownloadHosts)
	}
	return err
}

func (m *Mirror) download(ctx context.Context, c *claim, into contents) error {
	client := &http.Client{Timeout: fetchTimeout, CheckRedirect: func(r *http.Request, _ []*http.Request) error { return m.checkURL(r.URL.String()) }}
	err := Request{Client: client, Method: http.MethodGet, URL: c.url}.send(ctx, func(body io.ReadCloser) error {
		content, err := io.ReadAll(http.MaxBytesReader(nil, body, maxDownload))
		into.add(content)
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errDownload, err)
	}
	return nil
}
