package api

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/client-go/rest"
)

// tokenFile is read for every request. client-go would keep a refused token for
// up to a minute, and a stream makes only a few requests in that time. See
// https://github.com/kubernetes/client-go/blob/v0.34.0/transport/token_source.go#L79
type tokenFile struct {
	path string

	mu   sync.Mutex
	last string
}

// read falls back on the last token while the file is being replaced.
func (t *tokenFile) read() (string, error) {
	if t.path == "" {
		return "", nil
	}
	content, err := os.ReadFile(t.path)
	// Windows may add a byte order mark, and PowerShell writes UTF-16. What does not
	// decode is replaced, so there is no error.
	content, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	t.mu.Lock()
	defer t.mu.Unlock()
	if token := strings.TrimSpace(string(content)); token != "" {
		t.last = token
	}
	switch {
	case t.last != "":
		return t.last, nil
	case err == nil:
		err = errors.New(t.path + " is empty")
	}
	return "", fmt.Errorf("read the token: %w", err)
}

func (t *tokenFile) authorize(req *http.Request) (token string) {
	if token, _ = t.read(); token != "" { // New has seen one read succeed.
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return token
}

func fingerprint(config *rest.Config, token string) uint64 {
	certificate, _ := os.ReadFile(config.CertFile) // A missing file counts as empty.
	key, _ := os.ReadFile(config.KeyFile)
	return xxhash.Sum64String(token + string(certificate) + string(key))
}

// Renewed reports whether the files with the credentials have changed since they
// were refused. If so, the next request uses the new ones.
func (c *Client) Renewed(refused *Error) bool {
	token, _ := c.token.read()
	if refused.credentials == 0 || fingerprint(c.config, token) == refused.credentials {
		return false
	}
	c.Close()
	return true
}
