package localtls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/gofrs/flock"
	"k8s.io/client-go/rest"
)

// The files of a directory.
const (
	lockFile       = "lock"
	secretsFile    = "secrets.json"
	addressFile    = "address"
	kubeconfigFile = "kubeconfig"
)

const anyPort = "127.0.0.1:0"

// A Server is a proxy's credentials and its listener.
type Server struct {
	*Credentials
	Listener net.Listener

	// TokenFile, if set, says that clients bring tokens of their own, which the API server checks.
	// The proxy's token is then not used, and the kubeconfig names this file.
	TokenFile string

	dir  string
	lock *flock.Flock // held until Close, or until the process ends
}

// Open listens on address, or on a free port if that is empty. With a dir, the
// certificate, the token and the port are those of the last time, since a client
// reads its kubeconfig only once. The Server must be closed.
func Open(ctx context.Context, dir, address string) (*Server, error) {
	s := &Server{dir: dir}
	var err error
	if dir != "" {
		err = s.reopen(ctx, address)
	} else if s.Credentials, err = New(); err == nil {
		s.Listener, err = Listen(ctx, cmp.Or(address, anyPort))
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) reopen(ctx context.Context, address string) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	s.lock = flock.New(s.path(lockFile), flock.SetFlag(os.O_RDWR|os.O_CREATE)) // On NFS, a lock needs write access.
	if locked, err := s.lock.TryLock(); !locked {
		return fmt.Errorf("cannot use %s: %w", s.dir, cmp.Or(err, errors.New("another proxy is using it; give each its own directory")))
	}
	if isForeignKubeconfig(s.path(kubeconfigFile)) {
		return fmt.Errorf("%s is a kubeconfig that the proxy did not write; give it a directory of its own", s.path(kubeconfigFile))
	}
	if s.Credentials, err = load(s.path(secretsFile)); errors.Is(err, fs.ErrNotExist) {
		if s.Credentials, err = New(); err == nil {
			err = s.save(s.path(secretsFile))
		}
	}
	if err != nil {
		return err
	}
	if s.Listener, err = s.listenAgain(ctx, address); err != nil {
		return err
	}
	return WriteSecret(s.path(addressFile), []byte(s.Address()+"\n"))
}

func (s *Server) listenAgain(ctx context.Context, address string) (net.Listener, error) {
	if address != "" && !strings.HasSuffix(address, ":0") {
		return Listen(ctx, address)
	}
	path := s.path(addressFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Listen(ctx, cmp.Or(address, anyPort))
	} else if err != nil {
		return nil, err
	}
	last := strings.TrimSpace(string(data))
	if CheckAddress(last) != nil {
		return nil, fmt.Errorf("%s holds no loopback address; delete it to get a new one", path)
	}
	listener, err := Listen(ctx, last)
	if err != nil {
		return nil, fmt.Errorf("%w; clients know the proxy by that address, so free it, or delete %s and restart them", err, path)
	}
	return listener, nil
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

// Address returns the host and port.
func (s *Server) Address() string { return s.Listener.Addr().String() }

// Require is [Credentials.Require], unless clients bring their own tokens.
func (s *Server) Require(next http.Handler, refused func()) http.Handler {
	if s.TokenFile == "" {
		return s.Credentials.Require(next, refused)
	}
	return withTokenInHeader(func(w http.ResponseWriter, r *http.Request) {
		if strings.ContainsFunc(r.Header.Get("Authorization"), unicode.IsControl) {
			http.Error(w, "the token is not one line of text", http.StatusUnauthorized) // No request could carry it.
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Also returns a Server like s on a second address. Serve closes its listener.
func (s *Server) Also(ctx context.Context, address string) (*Server, error) {
	listener, err := Listen(ctx, address)
	if err != nil {
		return nil, err
	}
	return &Server{Credentials: s.Credentials, Listener: listener, TokenFile: s.TokenFile}, nil
}

// IsTargetOf reports whether config is for s itself, by its token or by an address that
// the certificate covers.
func (s *Server) IsTargetOf(config *rest.Config) bool {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return false
	}
	host := server.Hostname()
	if net.ParseIP(host) == nil && s.certificate.Leaf.VerifyHostname(host) == nil {
		host, _, _ = net.SplitHostPort(s.Address())
	}
	return config.BearerToken == s.token || net.JoinHostPort(host, cmp.Or(server.Port(), "443")) == s.Address()
}

// Publish returns the clients' kubeconfig, and writes it to the directory if there is one.
func (s *Server) Publish(c Context) ([]byte, error) {
	config := s.Config(s.Address())
	if s.TokenFile != "" {
		config.BearerToken, config.BearerTokenFile = "", s.TokenFile
	}
	kubeconfig, err := Kubeconfig(config, c)
	if err != nil || s.dir == "" {
		return kubeconfig, err
	}
	return kubeconfig, WriteSecret(s.path(kubeconfigFile), kubeconfig)
}

// Close frees the port and the directory. The files stay, for the next time.
func (s *Server) Close() {
	if s.Listener != nil {
		_ = s.Listener.Close() // A server may have closed it.
	}
	if s.lock != nil {
		_ = s.lock.Close() // Nothing was written.
	}
}
