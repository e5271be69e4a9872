package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

const (
	downloadTimeout = 30 * time.Second
	maxDownload     = 16 << 20
)

// errDownload does not make the mirror unready, or a wrong URL in any object could.
var errDownload = errors.New("download")

func (m *Mirror) checkURL(text string) error {
	u, err := sink.ParseURL(text)
	if err == nil && !slices.ContainsFunc(m.DownloadHosts, func(host string) bool { return strings.EqualFold(host, u.Host) }) {
		return fmt.Errorf("%.300q is not among the hosts for downloads, %q", u.Host, m.DownloadHosts)
	}
	return err
}

func (m *Mirror) download(ctx context.Context, path string, c *claim) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	client := &http.Client{CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if len(via) > 10 || m.checkURL(r.URL.String()) != nil {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	var content []byte
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, nil)
	if err == nil {
		err = send(client, request, func(body io.ReadCloser) (err error) {
			content, err = io.ReadAll(http.MaxBytesReader(nil, body, maxDownload))
			return err
		})
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	switch atHand := (contents{}); {
	case m.files[path] == nil || m.winner(path) != c:
	case err != nil:
		m.leavePending(path, fmt.Errorf("%w: %w", errDownload, sink.WithoutQuotes(err)))
	default:
		c.sum = atHand.add(content)
		m.settle(path, atHand)
	}
}
