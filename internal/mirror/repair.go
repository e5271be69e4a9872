package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

const (
	checkEvery               = 3 * time.Second
	checksPerRead            = 100 // on average, for an edit that has kept a file's size and time
	maxBackoff, fetchTimeout = 30 * time.Second, 10 * time.Second
	maxDownload              = 16 << 20
)

var errDownload = errors.New("cannot download it")

// retry is the state of a pending path, for one winner.
type retry struct {
	claim *claim
	err   error
	tries int
	due   time.Time
}

// excused reports whether the mirror may be ready all the same. Otherwise any object could prevent that, with a
// wrong URL, or with the name of another program's folder.
func (r *retry) excused() bool {
	return errors.Is(r.err, errDownload) || errors.Is(r.err, fs.ErrExist) || errors.Is(r.err, syscall.ENOTDIR)
}

func (m *Mirror) leavePending(path string, err error) {
	r, c := m.pending[path], m.winner(path)
	if r == nil || r.claim != c {
		r = &retry{claim: c, err: errWaiting}
		if c != nil && c.url != "" && m.synced {
			r.err = errDownload
		}
		m.pending[path] = r
		channel.Signal(m.repairs)
	}
	if errors.Is(err, errWaiting) {
		return // A failure stays in sight while the content is fetched again.
	}
	r.err, r.due = err, time.Now().Add(backoff.Delay(r.tries+4, maxBackoff))
	if m.outage.Fail("", errors.New(path)) {
		m.Log.Warn("cannot update a file; retrying", "path", path, "error", err)
	}
}

// repairLoop calls inPlace whenever the lists are complete and all files have been tried.
func (m *Mirror) repairLoop(ctx context.Context, inPlace func()) error {
	var downloads sync.WaitGroup
	defer downloads.Wait()
	for checks := time.Tick(checkEvery); ; {
		all := false
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-m.repairs:
		case <-checks:
			all = true
		}
		for _, path := range m.paths(all) {
			switch c := m.check(path); {
			case c == nil:
			case c.url != "":
				downloads.Go(func() { m.repair(ctx, path, c, m.download) })
			default:
				m.repair(ctx, path, c, m.fetch)
			}
		}
		m.saveRecord()
		switch r := m.worst(); {
		case r == nil || !m.ExitOnSync && !errors.Is(r.err, errWaiting):
			inPlace()
		case m.ExitOnSync && r.tries >= exitTries/2 && !errors.Is(r.err, errWaiting):
			return r.err
		}
	}
}

func (m *Mirror) paths(all bool) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.pending) == 0 {
		if lasted, logged := m.outage.End(); logged {
			m.Log.Info("all files are up to date again", "after", lasted)
		}
	}
	if all {
		return slices.Collect(maps.Keys(m.files))
	}
	return slices.Collect(maps.Keys(m.pending))
}

// worst says why the files may differ from what the streams have delivered, or returns nil.
func (m *Mirror) worst() (worst *retry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.synced {
		return &retry{err: errWaiting}
	}
	for path, r := range m.pending {
		if !r.excused() && (worst == nil || errors.Is(r.err, errWaiting)) {
			worst = &retry{err: fmt.Errorf("%s is not up to date: %w", path, r.err), tries: r.tries}
		}
	}
	return worst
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
	m.settle(path, nil)
	r := m.pending[path]
	if r == nil {
		return nil
	}
	if was == nil {
		m.Log.Info("file was lost or edited; putting it back", "path", path)
	}
	r.tries, r.due = r.tries+1, time.Now().Add(fetchTimeout) // A failure brings that forward.
	return r.claim
}

// repair uses only the content that the claims name. If the server has other content by now, an event is on its way.
func (m *Mirror) repair(ctx context.Context, path string, c *claim, get func(context.Context, *claim) ([][]byte, error)) {
	all, err := get(ctx, c)
	m.mu.Lock()
	defer m.mu.Unlock()
	defer channel.Signal(m.repairs)
	if m.winner(path) != c || m.pending[path] == nil || ctx.Err() != nil {
		return
	}
	if err != nil {
		m.leavePending(path, err)
		return
	}
	atHand := contents{}
	for _, content := range all {
		if sum := atHand.add(content); c.url != "" {
			c.sum = sum
		}
	}
	for _, path := range m.objects[c.owner].paths {
		m.settle(path, atHand)
	}
}

// fetch lists one name, which needs no right that the watch has not.
func (m *Mirror) fetch(ctx context.Context, c *claim) (all [][]byte, _ error) {
	conn, release, err := kube.Of(m.cluster).Connect()
	if err != nil {
		return nil, err
	}
	defer release()
	var list struct{ Items []object }
	s := api.Selection{Namespace: c.owner.Namespace, Fields: "metadata.name=" + c.owner.Name, Media: api.JSON}
	s.Resource.Version, s.Resource.Resource = "v1", c.owner.Kind+"s"
	err = conn.Client.Get(ctx, s.List(0, ""), fetchTimeout, func(r *api.Response) error { return json.NewDecoder(r.Body).Decode(&list) })
	for _, o := range list.Items {
		all = slices.AppendSeq(all, maps.Values(o.keys(c.owner.Kind)))
	}
	return all, err
}

func (m *Mirror) checkURL(text string) error {
	u, err := sink.ParseURL(text)
	if err == nil && !slices.ContainsFunc(m.DownloadHosts, func(host string) bool { return strings.EqualFold(host, u.Host) }) {
		return fmt.Errorf("%.300q is not among the hosts for downloads, %q", u.Host, m.DownloadHosts)
	}
	return err
}

func (m *Mirror) download(ctx context.Context, c *claim) ([][]byte, error) {
	client := &http.Client{Timeout: fetchTimeout, CheckRedirect: func(r *http.Request, _ []*http.Request) error { return m.checkURL(r.URL.String()) }}
	content, err := Request{Client: client, Method: http.MethodGet, URL: c.url}.send(ctx, maxDownload+1)
	if len(content) > maxDownload {
		err = errors.New("it is larger than 16 MiB")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDownload, err)
	}
	return [][]byte{content}, nil
}
