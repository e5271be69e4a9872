package localtls

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// Where clients in a Pod look for their service account, and the names of its files.
// https://github.com/kubernetes/client-go/blob/v0.34.0/rest/config.go#L543
const (
	AccountDir    = "/var/run/secrets/kubernetes.io/serviceaccount"
	TokenFile     = "token"
	AuthorityFile = "ca.crt"
	NamespaceFile = "namespace"
)

const copyEvery = time.Second

// AccountCopy keeps a copy of a service account's files, for the other containers of a Pod.
// In the copy, ca.crt also has the proxy's authority.
type AccountCopy struct {
	from, to  string
	authority []byte

	copied []string // the files that the last update found
	tokens sync.Map // the SHA-256 of each token that was read
}

// CopyAccount makes the copy. [AccountCopy.Run] keeps it up to date.
func (c *Credentials) CopyAccount(from, to string) (*AccountCopy, error) {
	a := &AccountCopy{from: from, to: to, authority: encodeCertificate(c.authority)}
	return a, a.update()
}

// HasHad reports whether token is the account's, or was earlier. Such a token may have expired.
func (a *AccountCopy) HasHad(token string) bool {
	sum := sha256.Sum256([]byte(token))
	_, ok := a.tokens.Load(sum)
	if !ok {
		_, _ = a.read(TokenFile) // A client may have read it since the last update. Run reports a failure.
		_, ok = a.tokens.Load(sum)
	}
	return ok
}

// Run copies each change until ctx ends. After a failure, the old files stay.
func (a *AccountCopy) Run(ctx context.Context, log *slog.Logger) {
	// One failure is normal if the kubelet replaces the files at that moment.
	const warnAfter = 2
	for failures := 0; backoff.Sleep(ctx, copyEvery) == nil; {
		err := a.update()
		if err == nil {
			if failures >= warnAfter {
				log.Info("copy of the service account is up to date again")
			}
			failures = 0
		} else if failures++; failures == warnAfter {
			log.Warn("cannot copy the service account; the programs keep its old files", "error", err)
		}
	}
}

func (a *AccountCopy) update() error {
	names, err := a.filesIn(".")
	if err != nil {
		return err
	}
	for _, name := range names {
		err = cmp.Or(err, a.copy(name))
	}
	for _, name := range a.copied {
		if name != TokenFile && name != AuthorityFile && !slices.Contains(names, name) {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(a.to, name)))
		}
	}
	a.copied = names
	return err
}

// filesIn follows links. The kubelet's files are links into a directory whose name begins with "..".
// https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/volume/util/atomic_writer.go
func (a *AccountCopy) filesIn(dir string) (names []string, _ error) {
	entries, err := os.ReadDir(filepath.Join(a.from, dir))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "..") {
			continue
		}
		found := []string{filepath.Join(dir, entry.Name())}
		if info, err := os.Stat(filepath.Join(a.from, found[0])); err == nil && info.IsDir() {
			if found, err = a.filesIn(found[0]); err != nil {
				return nil, err
			}
		}
		names = append(names, found...)
	}
	return names, nil
}

// read returns a file of the account as its copy should be, and remembers a token.
func (a *AccountCopy) read(name string) ([]byte, error) {
	path := filepath.Join(a.from, name)
	content, err := os.ReadFile(path)
	switch {
	case err != nil:
		return nil, err
	case len(content) == 0 && (name == TokenFile || name == AuthorityFile):
		return nil, fmt.Errorf("%s is empty", path)
	case name == TokenFile:
		a.tokens.Store(sha256.Sum256(bytes.TrimSpace(content)), true)
	case name == AuthorityFile:
		content = slices.Concat(a.authority, content) // A client that reads only the first still connects.
	}
	return content, nil
}

// copy leaves a file alone if it is right, since a program may reload whenever one is replaced.
func (a *AccountCopy) copy(name string) error {
	content, err := a.read(name)
	if err != nil {
		return err
	}
	to := filepath.Join(a.to, name)
	if old, err := os.ReadFile(to); err == nil && bytes.Equal(old, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return replaceFile(to, content, 0o644) // Each container may have another user.
}
