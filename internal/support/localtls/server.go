package localtls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
)

// The files of a directory.
const (
	lockFile       = "lock"
	secretsFile    = "secrets.json"
	addressFile    = "address"
	kubeconfigFile = "kubeconfig"
)

const anyPort = "127.0.0.1:0"

var errLocked = errors.New("another proxy is using it; give each its own directory")

// A Server is a guard and the port that it stands at.
type Server struct {
	*Credentials
	Listener net.Listener

	dir  string
	lock *os.File
}

// Open listens on address, or on a free port if that is empty. With a dir, the
// certificate, the token and the port are those of the last time, since a client
// reads its kubeconfig only once. The Door must be closed.
func Open(ctx context.Context, dir, address string) (*Server, error) {
	d := &Server{dir: dir}
	var err error
	if dir != "" {
		err = d.reopen(ctx, address)
	} else if d.Credentials, err = New(); err == nil {
		d.Listener, err = Listen(ctx, cmp.Or(address, anyPort))
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Server) reopen(ctx context.Context, address string) (err error) {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	if d.lock, err = lock(d.path(lockFile)); err != nil {
		return fmt.Errorf("cannot use %s: %w", d.dir, err)
	}
	if old, err := clientcmd.LoadFromFile(d.path(kubeconfigFile)); err == nil && len(old.Clusters)+len(old.AuthInfos) > 0 && old.Clusters[entryName] == nil {
		return fmt.Errorf("%s is a kubeconfig that the proxy did not write; give it a directory of its own", d.path(kubeconfigFile))
	}
	if d.Credentials, err = Load(d.path(secretsFile)); errors.Is(err, fs.ErrNotExist) {
		if d.Credentials, err = New(); err == nil {
			err = d.Save(d.path(secretsFile))
		}
	}
	if err != nil {
		return err
	}
	if d.Listener, err = d.listenAgain(ctx, address); err != nil {
		return err
	}
	return WriteSecret(d.path(addressFile), []byte(d.Address()+"\n"))
}

func (d *Server) listenAgain(ctx context.Context, address string) (net.Listener, error) {
	if address != "" && !strings.HasSuffix(address, ":0") {
		return Listen(ctx, address)
	}
	path := d.path(addressFile)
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

func (d *Server) path(name string) string { return filepath.Join(d.dir, name) }

// Address returns the host and port.
func (d *Server) Address() string { return d.Listener.Addr().String() }

// Publish returns the clients' kubeconfig, and writes it to the directory if there is one.
func (d *Server) Publish(namespace string) ([]byte, error) {
	kubeconfig, err := Kubeconfig(d.Config(d.Address()), namespace)
	if err != nil || d.dir == "" {
		return kubeconfig, err
	}
	return kubeconfig, WriteSecret(d.path(kubeconfigFile), kubeconfig)
}

// Close frees the port and the directory. The files stay, for the next time.
func (d *Server) Close() {
	if d.Listener != nil {
		_ = d.Listener.Close() // A server may have closed it.
	}
	if d.lock != nil {
		_ = d.lock.Close() // Nothing was written.
	}
}
